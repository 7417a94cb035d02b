// The reductions that are made of other ops. See Note [Quick, then careful].
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <cmath>
#include <complex>

#include "ops/src/common/float_arrays.h"
#include "ops/src/common/operands.h"
#include "ops/src/common/scaling.h"
#include "ops/src/maths/nodes.h"
#include "ops/src/reductions/kernels/reduce.h"
#include "ops/src/reductions/nodes.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {
namespace {

using kernels::Terms;

DType magnitude_dtype(const Tensor& x) { return real_dtype(float_if_integral(x.dtype())); }

/// It keeps the reduced axes, as do the other helpers here.
Tensor sum_of(Terms terms, const Tensor& x, AxisSet axes) {
  Tensor out = allocate(reduced_shape(x.shape(), axes, true), x.dtype());
  kernels::sum_terms(out, x, axes, terms);
  return out;
}

Tensor sum_of_both_parts(const Tensor& x) { return is_complex(x.dtype()) ? real(x) + imag(x) : x; }

/// `pow` of an x that is not negative, with a zero gradient at zero instead of an infinite one.
Tensor pow_with_zero_grad_at_zero(const Tensor& x, double exponent) {
  if (!is_recorded({x})) return pow(x, exponent);
  const Tensor is_zero = x == 0;
  return where(is_zero, 0, pow(where(is_zero, 1, x), exponent));
}

/// Whether `sums` of the powers of x have lost nothing to overflow or underflow.
bool powers_fit(const Tensor& sums, const Tensor& x, double ord) {
  const double least = sums.dtype() == DType::Float32 ? 0x1p-100 : 0x1p-960;
  return kernels::is_within(sums, {.least = least, .or_zero = false}) ||
         (kernels::all_finite(sums) && kernels::is_within(x, {.least = std::pow(least, 1 / ord)}));
}

Tensor norms_of(const Tensor& x, const Axes& axes, AxisSet reduced, double ord) {
  const Unrecorded unrecorded;
  const Tensor sums = ord == 2 ? sum_of_both_parts(sum_of(Terms::Squares, x, reduced))
                               : sum(pow(abs(x), ord), axes, true);
  const auto root = [=](const Tensor& y) { return ord == 2 ? sqrt(y) : pow(y, 1 / ord); };
  if (powers_fit(sums, x, ord)) return root(sums);
  // For a large ord, only a largest size of exactly one has its power in range.
  const auto [values, exponents] = scaled_slices(x, axes);
  const Tensor sizes = abs(values);
  const Tensor largest = max(sizes, axes, true);
  const Tensor unit = where(isfinite(largest) & (largest > 0), largest, 1);
  return times_power_of_two(unit * root(sum(pow(sizes / unit, ord), axes, true)), exponents)
      .to(sums.dtype());
}

/// Whether some mean lies more than this many standard deviations from zero.
bool is_any_mean_far(const Tensor& means, const Tensor& squares, double count, double deviations) {
  return kernels::visit_float(real_dtype(means.dtype()), [&]<class T>() {
    const T* mean = elements<T>(means);
    const T* sum = elements<T>(squares);
    const auto weight = static_cast<T>(count / (deviations * deviations));
    const int64_t parts = means.numel() * (is_complex(means.dtype()) ? 2 : 1);
    int far = 0;
    for (int64_t i = 0; i < parts; ++i) {
      far |= static_cast<int>(sum[i] > 0) & static_cast<int>(mean[i] * mean[i] * weight > sum[i]);
    }
    return far != 0;
  });
}

/// x less its mean, and the sums of its squared magnitudes.
struct Deviations {
  Tensor values;
  Tensor squares;
  bool is_rough = false;
};

Deviations centre(const Tensor& x, const Axes& axes, AxisSet reduced, double count) {
  Tensor means = mean(x, axes, true);
  const Tensor values = x - means;
  Tensor squares = sum_of(Terms::Squares, values, reduced);
  const bool is_rough = is_any_mean_far(means, squares, count, 8);
  // What is left of a rounded mean is the mean of the deviations. Only its square is in the sums.
  for (int pass = 0; is_rough && pass < 2 && is_any_mean_far(means, squares, count, 512); ++pass) {
    means = mean(values, axes, true);
    kernels::map(maths().subtract[values.dtype()], values, {values, means});
    squares = sum_of(Terms::Squares, values, reduced);
  }
  return {values, sum_of_both_parts(squares), is_rough};
}

/// x in a floating dtype, perhaps shifted: a cast alone may round integers by more than they
/// differ.
Tensor with_exact_differences(const Tensor& x, const Axes& axes) {
  if (x.dtype() != DType::Int32 && x.dtype() != DType::Int64) {
    return to_compute_dtype(x, float_if_integral(x.dtype()));
  }
  Tensor wide = x.to(DType::Float64);
  if (kernels::is_within(wide, {.most = 0x1p53 - 1})) return wide;
  const Tensor wrapped = (x - min(x, axes, true)).to(DType::Float64);
  return where(wrapped < 0, wrapped + 0x1p64, wrapped);
}

Tensor spread(const char* op, const Tensor& x, const Axes& axes, const VarianceOptions& options,
              bool takes_root) {
  const OpScope scope(op, {x});
  if (options.ddof < 0) fail<ValueError>("ddof is ", options.ddof, "; pass 0 or more");
  const Tensor wide = with_exact_differences(x, axes);
  const AxisSet reduced(axes, x.shape());
  const Shape shape = reduced_shape(x.shape(), reduced, options.keepdim);
  const int64_t count = x.numel() / std::max<int64_t>(shape.numel(), 1);
  const auto divisor = static_cast<double>(std::max<int64_t>(count - options.ddof, 0));
  const auto finish = [&](const Tensor& squares) {
    return takes_root ? sqrt(squares / divisor) : squares / divisor;
  };
  Deviations centred;
  bool fits = false;
  Tensor out;
  {
    const Unrecorded unrecorded;
    centred = centre(wide, axes, reduced, static_cast<double>(count));
    fits = powers_fit(centred.squares, centred.values, 2);
    if (fits) {
      out = finish(centred.squares);
    } else {
      const auto [values, exponents] = scaled_deviations(wide, axes);
      out = times_power_of_two(finish(sum_of_both_parts(sum_of(Terms::Squares, values, reduced))),
                               takes_root ? exponents : 2 * exponents)
                .to(centred.squares.dtype());
    }
  }
  if (out.shape() != shape) out = kernels::reshaped_alias(out, shape);
  using enum VarianceNode::Copy;
  const auto copy = fits ? (centred.is_rough ? Rough : Centred) : Raw;
  if (auto* node = record<VarianceNode>(out, {wide}, reduced, divisor, takes_root, copy)) {
    node->saved.x.save(fits ? centred.values : kernels::copy_of(wide), edge_of(wide));
    if (fits && takes_root) node->saved.norms.save(sqrt(centred.squares));
  }
  return out.to(magnitude_dtype(x));
}

/// A sum of exponentials is one, for the largest, plus the rest, whose digits that one may have
/// rounded away. Returns what to add to `log(sums)` to get them back.
template <class T>
Tensor lost_beside_one(const Tensor& sums, const Tensor& shares, AxisSet axes) {
  Tensor lost = sum_of(Terms::Fractions, shares, axes);
  T* rest = elements<T>(lost);
  const T* sum = elements<T>(sums);
  for (int64_t i = 0, count = lost.numel(); i < count; ++i) {
    const T gap = rest[i] - (sum[i] - T{1});
    // A wide gap means that several are the largest.
    rest[i] = std::abs(gap) < 0.25F ? gap / sum[i] : T{};
  }
  return lost;
}

}  // namespace

Tensor logsumexp(const Tensor& x, const Axes& axes, bool keepdim) {
  const OpScope scope("logsumexp", {x});
  const DType dtype = float_if_integral(x.dtype());
  const Tensor wide = to_compute_dtype(x, dtype);
  if (x.numel() == 0) return log(sum(wide, axes, keepdim)).to(dtype);
  // The result does not depend on the shift, so that needs no gradient.
  const Tensor values = wide.detach();
  const Tensor largest = max(real(values), axes, true);
  const bool is_finite = kernels::all_finite(largest);
  const Tensor shifted = values - (is_finite ? largest : where(isfinite(largest), largest, 0));
  kernels::map(maths().exp[shifted.dtype()], shifted, {shifted});
  const Tensor shares = record_unary(shifted, wide, kExpRule);
  Tensor sums = sum(shares, axes, keepdim);
  const Tensor shift = kernels::reshaped_alias(largest, sums.shape());
  // Where all are -inf so is the shift, and the logarithm must have a finite slope.
  if (!is_finite) sums = where(sums == 0, 1, sums);
  Tensor result = log(sums) + shift;
  if (!kernels::is_within(result, {.least = 0.125, .or_zero = false})) {
    const Tensor lost = visit_dtype(sums.dtype(), [&]<class T>() {
      if constexpr (is_differentiable(dtype_of<T>) && !kIsHalf<T>) {
        return lost_beside_one<T>(sums, shares, AxisSet(axes, x.shape()));
      }
      return Tensor();
    });
    result = result + kernels::reshaped_alias(lost, sums.shape());
  }
  return result.to(dtype);
}

Tensor var(const Tensor& x, const Axes& axes, const VarianceOptions& options) {
  return spread("var", x, axes, options, false);
}

Tensor stddev(const Tensor& x, const Axes& axes, const VarianceOptions& options) {
  return spread("stddev", x, axes, options, true);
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
  } else if (ord < 1) {
    // These powers lie nearer to one than x does, but their slopes need room.
    const Tensor sizes = abs(kernels::is_moderate(wide, 2) ? wide : widest(wide));
    result = pow_with_zero_grad_at_zero(
        sum(pow_with_zero_grad_at_zero(sizes, ord), axes, options.keepdim), 1 / ord);
  } else {
    const AxisSet reduced(axes, x.shape());
    const Tensor norms = norms_of(wide, axes, reduced, ord);
    result = kernels::reshaped_alias(norms, reduced_shape(x.shape(), reduced, options.keepdim));
    if (auto* node = record<NormNode>(result, {wide}, reduced, ord)) {
      // A complex operand may be overwritten before backward.
      node->saved.x.save(is_complex(wide.dtype()) ? kernels::copy_of(wide) : wide, edge_of(wide));
      node->saved.norms.save(kernels::copy_of(norms));
    }
  }
  return result.to(magnitude_dtype(x));
}

}  // namespace tapegrad
