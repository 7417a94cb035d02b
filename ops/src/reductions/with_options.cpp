#include <tapegrad/reductions.h>

namespace tapegrad {

Tensor sum(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return sum(x, axes, options.keepdim);
}

Tensor mean(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return mean(x, axes, options.keepdim);
}

Tensor prod(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return prod(x, axes, options.keepdim);
}

Tensor max(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return max(x, axes, options.keepdim);
}

Tensor min(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return min(x, axes, options.keepdim);
}

Tensor argmax(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return argmax(x, axes, options.keepdim);
}

Tensor argmin(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return argmin(x, axes, options.keepdim);
}

Tensor logsumexp(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return logsumexp(x, axes, options.keepdim);
}

Tensor all(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return all(x, axes, options.keepdim);
}

Tensor any(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return any(x, axes, options.keepdim);
}

Tensor count_nonzero(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return count_nonzero(x, axes, options.keepdim);
}

Tensor median(const Tensor& x, const Axes& axes, const ReduceOptions& options) {
  return median(x, axes, options.keepdim);
}

}  // namespace tapegrad
