// The reductions that are made of other ops, and get their gradients from those.
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <cmath>

#include "ops/src/common/operands.h"

namespace tapegrad {
namespace {

Tensor squared_magnitude(const Tensor& x) {
  return is_complex(x.dtype()) ? square(real(x)) + square(imag(x)) : square(x);
}

/// `pow` of an x that is not negative, with a zero gradient at zero instead of an infinite one.
Tensor pow_with_zero_grad_at_zero(const Tensor& x, double exponent) {
  const auto raise = [&](const Tensor& base) {
    return exponent == 0.5 ? sqrt(base) : pow(base, exponent);
  };
  if (!is_recorded({x})) return raise(x);
  const Tensor is_zero = x == 0;
  return where(is_zero, 0, raise(where(is_zero, 1, x)));
}

Tensor wide_variance(const Tensor& x, const Axes& axes, const VarianceOptions& options) {
  if (options.ddof < 0) fail<ValueError>("ddof is ", options.ddof, "; pass 0 or more");
  const Tensor wide = to_compute_dtype(x, float_if_integral(x.dtype()));
  const Tensor squares =
      sum(squared_magnitude(wide - mean(wide, axes, true)), axes, options.keepdim);
  const int64_t count = x.numel() / std::max<int64_t>(squares.numel(), 1);
  return squares / std::max<int64_t>(count - options.ddof, 0);
}

DType magnitude_dtype(const Tensor& x) { return real_dtype(float_if_integral(x.dtype())); }

}  // namespace

Tensor logsumexp(const Tensor& x, const Axes& axes, bool keepdim) {
  const OpScope scope("logsumexp", {x});
  const DType dtype = float_if_integral(x.dtype());
  const Tensor wide = to_compute_dtype(x, dtype);
  if (x.numel() == 0) return log(sum(wide, axes, keepdim)).to(dtype);
  // The result does not depend on the shift, so that needs no gradient.
  const Tensor largest = max(real(wide.detach()), axes, true);
  const Tensor shift = where(isfinite(largest), largest, 0);
  const Tensor sums = sum(exp(wide - shift), axes, keepdim);
  return (log(sums) + reshape(shift, sums.shape())).to(dtype);
}

Tensor var(const Tensor& x, const Axes& axes, const VarianceOptions& options) {
  const OpScope scope("var", {x});
  return wide_variance(x, axes, options).to(magnitude_dtype(x));
}

Tensor stddev(const Tensor& x, const Axes& axes, const VarianceOptions& options) {
  const OpScope scope("stddev", {x});
  return pow_with_zero_grad_at_zero(wide_variance(x, axes, options), 0.5).to(magnitude_dtype(x));
}

Tensor norm(const Tensor& x, const Axes& axes, const NormOptions& options) {
  const OpScope scope("norm", {x});
  const double ord = options.ord;
  if (!(ord > 0)) fail<ValueError>("ord is ", ord, "; pass a number above zero, or infinity");
  const Tensor wide = to_compute_dtype(x, float_if_integral(x.dtype()));
  Tensor result;
  if (ord == 1 || x.numel() == 0) {
    result = sum(abs(wide), axes, options.keepdim);
  } else if (std::isinf(ord)) {
    result = max(abs(wide), axes, options.keepdim);
  } else {
    const Tensor powers =
        ord == 2 ? squared_magnitude(wide) : pow_with_zero_grad_at_zero(abs(wide), ord);
    result = pow_with_zero_grad_at_zero(sum(powers, axes, options.keepdim), 1 / ord);
  }
  return result.to(magnitude_dtype(x));
}

}  // namespace tapegrad
