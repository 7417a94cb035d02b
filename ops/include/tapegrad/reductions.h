#pragma once

#include <tapegrad/tensor.h>

// Each op reduces the axes named: all by default, none for an empty list. `keepdim` leaves them in
// the result with size one.
namespace tapegrad {

/// Bool and integer elements are summed as Int64, which wraps.
Tensor sum(const Tensor& x, const Axes& axes = Axes::all(), bool keepdim = false);

/// Bool and integer elements give the default dtype. The mean of no elements is NaN.
Tensor mean(const Tensor& x, const Axes& axes = Axes::all(), bool keepdim = false);

/// Bool and integer elements are multiplied as Int64, which wraps.
Tensor prod(const Tensor& x, const Axes& axes = Axes::all(), bool keepdim = false);

/// The largest element, or NaN if there is one. Ties share the gradient evenly.
Tensor max(const Tensor& x, const Axes& axes = Axes::all(), bool keepdim = false);
Tensor min(const Tensor& x, const Axes& axes = Axes::all(), bool keepdim = false);

/// The Int64 position of the first NaN or largest element, row-major among the axes named.
Tensor argmax(const Tensor& x, const Axes& axes = Axes::all(), bool keepdim = false);
Tensor argmin(const Tensor& x, const Axes& axes = Axes::all(), bool keepdim = false);

/// `log(sum(exp(x)))` without overflow.
Tensor logsumexp(const Tensor& x, const Axes& axes = Axes::all(), bool keepdim = false);

/// Whether no element is zero.
Tensor all(const Tensor& x, const Axes& axes = Axes::all(), bool keepdim = false);

/// Whether some element is not zero.
Tensor any(const Tensor& x, const Axes& axes = Axes::all(), bool keepdim = false);

/// How many elements are not zero, as Int64.
Tensor count_nonzero(const Tensor& x, const Axes& axes = Axes::all(), bool keepdim = false);

/// The middle element as `sort` orders them, or the mean of the middle two. It is NaN if there is
/// one, or no element. Bool and integers give the default dtype.
Tensor median(const Tensor& x, const Axes& axes = Axes::all(), bool keepdim = false);

struct ReduceOptions {
  bool keepdim = false;
};

/// The same, called as `sum(x, 1, {.keepdim = true})`.
Tensor sum(const Tensor& x, const Axes& axes, const ReduceOptions& options);
Tensor mean(const Tensor& x, const Axes& axes, const ReduceOptions& options);
Tensor prod(const Tensor& x, const Axes& axes, const ReduceOptions& options);
Tensor max(const Tensor& x, const Axes& axes, const ReduceOptions& options);
Tensor min(const Tensor& x, const Axes& axes, const ReduceOptions& options);
Tensor argmax(const Tensor& x, const Axes& axes, const ReduceOptions& options);
Tensor argmin(const Tensor& x, const Axes& axes, const ReduceOptions& options);
Tensor logsumexp(const Tensor& x, const Axes& axes, const ReduceOptions& options);
Tensor all(const Tensor& x, const Axes& axes, const ReduceOptions& options);
Tensor any(const Tensor& x, const Axes& axes, const ReduceOptions& options);
Tensor count_nonzero(const Tensor& x, const Axes& axes, const ReduceOptions& options);
Tensor median(const Tensor& x, const Axes& axes, const ReduceOptions& options);

struct VarianceOptions {
  /// The divisor is the count minus this. PyTorch's default is 1, NumPy's and ours 0.
  int64_t ddof = 0;
  bool keepdim = false;
};

/// The mean squared distance from the mean.
Tensor var(const Tensor& x, const Axes& axes = Axes::all(), const VarianceOptions& options = {});

/// The square root of `var`. Where it is zero, so is its gradient.
Tensor stddev(const Tensor& x, const Axes& axes = Axes::all(), const VarianceOptions& options = {});

struct NormOptions {
  /// Infinity gives the largest magnitude, minus infinity the smallest, and 0 `count_nonzero`.
  double ord = 2;
  bool keepdim = false;
};

/// The vector norm `sum(abs(x)^ord)^(1/ord)`. Where it is zero, so is its gradient.
Tensor norm(const Tensor& x, const Axes& axes = Axes::all(), const NormOptions& options = {});

}  // namespace tapegrad
