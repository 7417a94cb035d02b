#include <tapegrad/reductions.h>

#include "python/src/binding/binder.h"

namespace tapegrad::python {

void bind_reductions(const Binder& bind) {
  using WithFlag = Tensor (*)(In, const Axes&, bool);
  bind.op("sum(x, axes=None, keepdim=False)", "The sum. Bool and integers give int64.",
          WithFlag{sum});
  bind.op("mean(x, axes=None, keepdim=False)",
          "The mean. Bool and integers give the default dtype.", WithFlag{mean});
  bind.op("prod(x, axes=None, keepdim=False)", "The product. Bool and integers give int64.",
          WithFlag{prod});
  bind.op("max(x, axes=None, keepdim=False)", "The largest element. Ties share the gradient.",
          WithFlag{max});
  bind.op("min(x, axes=None, keepdim=False)", "The smallest element. Ties share the gradient.",
          WithFlag{min});
  bind.op("argmax(x, axes=None, keepdim=False)", "The position of the first largest element.",
          WithFlag{argmax});
  bind.op("argmin(x, axes=None, keepdim=False)", "The position of the first smallest element.",
          WithFlag{argmin});
  bind.op("logsumexp(x, axes=None, keepdim=False)", "log(sum(exp(x))), without overflow.",
          WithFlag{logsumexp});
  bind.op("all(x, axes=None, keepdim=False)", "Whether no element is zero.", WithFlag{all});
  bind.op("any(x, axes=None, keepdim=False)", "Whether some element is not zero.", WithFlag{any});
  bind.op("count_nonzero(x, axes=None, keepdim=False)", "How many elements are not zero.",
          WithFlag{count_nonzero});
  bind.op("median(x, axes=None, keepdim=False)",
          "The middle element, or the mean of the middle two. NaN if there is one.",
          WithFlag{median});
  bind.op("var(x, axes=None, ddof=0, keepdim=False)",
          "The sum of squared distances from the mean, over the count less ddof.",
          [](In x, const Axes& axes, int64_t ddof, bool keepdim) {
            return var(x, axes, {ddof, keepdim});
          });
  bind.op("stddev(x, axes=None, ddof=0, keepdim=False)", "The square root of var.",
          [](In x, const Axes& axes, int64_t ddof, bool keepdim) {
            return stddev(x, axes, {ddof, keepdim});
          });
  bind.op("norm(x, axes=None, ord=2.0, keepdim=False)", "sum(abs(x) ** ord) ** (1 / ord).",
          [](In x, const Axes& axes, double ord, bool keepdim) {
            return norm(x, axes, {ord, keepdim});
          });
}

}  // namespace tapegrad::python
