// Variances and norms. See Note [Quick, then careful].
#include <tapegrad/creation.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <cmath>

#include "ops/src/common/float_arrays.h"
#include "ops/src/common/operands.h"
#include "ops/src/common/scaling.h"
#include "ops/src/reductions/kernels/reduce.h"
#include "ops/src/reductions/kernels/slices.h"
#include "ops/src/reductions/nodes.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {
namespace {

using kernels::ReduceOp;

DType magnitude_dtype(const Tensor& x) { return real_dtype(float_if_integral(x.dtype())); }

/// It keeps the reduced axes, as do the other helpers here.
Tensor reduced_to_compute_dtype(ReduceOp how, const Tensor& x, AxisSet axes) {
  Tensor out = allocate(reduced_shape(x.shape(), axes, true), compute_dtype(x.dtype()));
  kernels::reduce_axes(out, x, axes, how);
  return out;
}

Tensor sum_of_squares(const Tensor& x, AxisSet axes) {
  const Tensor parts = reduced_to_compute_dtype(ReduceOp::SumOfSquares, x, axes);
  return is_complex(x.dtype()) ? real(parts) + imag(parts) : parts;
}

/// `pow` of an x that is not negative, with a zero gradient at zero instead of an infinite one.
Tensor pow_with_zero_grad_at_zero(const Tensor& x, double exponent) {
  if (!is_recorded({x})) return pow(x, exponent);
  const Tensor is_zero = x == 0;
  return where(is_zero, 0, pow(where(is_zero, 1, x), exponent));
}

/// A smaller sum of powers may have lost some of them to underflow.
double least_exact_sum(DType dtype) { return dtype == DType::Float32 ? 0x1p-100 : 0x1p-960; }

/// Whether `sums` of the powers of x have lost nothing to overflow or underflow.
bool powers_fit(const Tensor& sums, const Tensor& x, double ord) {
  const double least = least_exact_sum(sums.dtype());
  return kernels::is_within(sums, {.least = least, .or_zero = false}) ||
         (kernels::all_finite(sums) && kernels::is_within(x, {.least = std::pow(least, 1 / ord)}));
}

Tensor norms_of(const Tensor& x, const Axes& axes, AxisSet reduced, double ord) {
  const Unrecorded unrecorded;
  if (ord < 0) {
    const NegativeNorm parts = negative_norm(x, axes, ord);
    return parts.least * parts.factor;
  }
  const Tensor sums = ord == 2 ? sum_of_squares(x, reduced)
                               : sum(pow(abs(to_compute_dtype(x, x.dtype())), ord), axes, true);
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

struct Measured {
  /// Undefined for a complex x.
  Tensor statistics;
  /// The sums of the squared deviations, with the reduced axes kept.
  Tensor squares;
  bool fits;
};

Measured measure(const Tensor& x, const Axes& axes, AxisSet reduced) {
  if (is_complex(x.dtype())) {
    const Measured a = measure(real(x), axes, reduced);
    const Measured b = measure(imag(x), axes, reduced);
    const Tensor squares = a.squares + b.squares;
    return {{}, squares, a.fits && b.fits && kernels::all_finite(squares)};
  }
  const Shape shape = reduced_shape(x.shape(), reduced, true);
  const DType dtype = compute_dtype(x.dtype());
  if (x.numel() == 0) return {{}, kernels::filled(shape, 0, dtype), true};
  const Tensor statistics = allocate({kernels::kStatistics, shape.numel()}, dtype);
  if (const auto sets = sets_along(x.shape(), reduced)) {
    kernels::measure_sets(statistics, x, *sets);
  } else {
    const auto [moved, first, last] = with_axes_together(x, reduced);
    kernels::measure_sets(
        statistics, moved,
        kernels::SliceSets::each_of(kernels::slices_of(moved.shape(), first, last)));
  }
  const Tensor squares =
      alias(statistics, {shape, contiguous_strides(shape), kernels::kScale * shape.numel()});
  const double least = least_exact_sum(dtype);
  const bool fits =
      kernels::is_within(squares, {.least = least, .or_zero = false}) ||
      (kernels::all_finite(squares) &&
       all((squares >= least) | (max(x, axes, true) == min(x, axes, true))).item<bool>());
  return {statistics, squares, fits};
}

/// x in a floating dtype, perhaps shifted: a cast alone may round integers by more than they
/// differ.
Tensor with_exact_differences(const Tensor& x, const Axes& axes) {
  if (x.dtype() != DType::Int32 && x.dtype() != DType::Int64) {
    return x.to(float_if_integral(x.dtype()));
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
  Measured measured;
  Tensor out;
  {
    const Unrecorded unrecorded;
    measured = measure(wide, axes, reduced);
    if (measured.fits) {
      out = finish(measured.squares);
    } else {
      const auto [values, exponents] = scaled_deviations(wide, axes);
      out = times_power_of_two(finish(sum_of_squares(values, reduced)),
                               takes_root ? exponents : 2 * exponents)
                .to(measured.squares.dtype());
    }
  }
  if (out.shape() != shape) out = kernels::reshaped_alias(out, shape);
  if (auto* node = record<VarianceNode>(out, {wide}, reduced, divisor, takes_root, measured.fits)) {
    save_overwritable(node->saved.x, wide);
    if (measured.fits && measured.statistics.defined()) {
      node->saved.statistics.save(measured.statistics);
    }
  }
  return out.to(magnitude_dtype(x));
}

}  // namespace

std::optional<kernels::SliceSets> sets_along(const Shape& shape, AxisSet axes) {
  for (const bool reduced : {true, false}) {
    const auto range = kernels::range_of(axes, shape.ndim(), reduced);
    if (!range) continue;
    const kernels::Slices slices = kernels::slices_of(shape, range->first, range->last);
    return reduced ? kernels::SliceSets::each_of(slices) : kernels::SliceSets::channels(slices);
  }
  return std::nullopt;
}

Tensor var(const Tensor& x, const Axes& axes, const VarianceOptions& options) {
  return spread("var", x, axes, options, false);
}

Tensor stddev(const Tensor& x, const Axes& axes, const VarianceOptions& options) {
  return spread("stddev", x, axes, options, true);
}

NegativeNorm negative_norm(const Tensor& x, const Axes& axes, double ord) {
  const Tensor wide = kernels::is_moderate(x, 2) ? to_compute_dtype(x, x.dtype()) : widest(x);
  Tensor sizes = abs(wide);
  const Tensor least = min(sizes.detach(), axes, true);
  Tensor unit = least;
  if (!kernels::is_within(least, {.least = least_exact_sum(least.dtype()), .or_zero = false})) {
    // A subnormal magnitude of a complex number has lost digits.
    if (wide.dtype() == DType::Complex128) {
      sizes = abs(wide * where(least < 0x1p-1000, full_like(least, 0x1p60), 1));
      unit = min(sizes.detach(), axes, true);
    }
    const Tensor is_settled = (least == 0) | isinf(least);
    unit = where(is_settled, 1, unit);
    sizes = where(is_settled, 1, sizes);
  }
  const Tensor ratios = unit / sizes;
  return {least, ratios, pow(sum(pow_with_zero_grad_at_zero(ratios, -ord), axes, true), 1 / ord)};
}

Tensor unrounded_norm(const Tensor& x, const Axes& axes, double ord, bool keepdim) {
  const Tensor values = x.to(float_if_integral(x.dtype()));
  const AxisSet reduced(axes, x.shape());
  const Shape shape = reduced_shape(x.shape(), reduced, keepdim);
  Tensor result;
  if (ord == 0) {
    result = count_nonzero(x, axes, keepdim).to(magnitude_dtype(x));
    // Like that of `sign`, the gradient is zero: a sum of no elements supplies it.
    if (is_recorded({values})) result = result + sum(real(flatten(values)[Slice(0, 0)]));
  } else if (ord < 0 && x.numel() == 0) {
    result = sum(abs(values), axes, keepdim) + HUGE_VAL;
  } else if (ord == -HUGE_VAL) {
    result = min(abs(values), axes, keepdim);
  } else if (ord == 1 || std::isinf(ord) || x.numel() == 0) {
    const bool adds = ord == 1 || x.numel() == 0;
    if (is_complex(x.dtype()) || is_recorded({values})) {
      return adds ? sum(abs(values), axes, keepdim) : max(abs(values), axes, keepdim);
    }
    if (!adds) {
      return maximum(abs(max(values, axes, keepdim)), abs(min(values, axes, keepdim)));
    }
    result = allocate(shape, compute_dtype(values.dtype()));
    kernels::reduce_axes(result, values, reduced, ReduceOp::SumOfSizes);
  } else if (ord > 0 && ord < 1) {
    // These powers lie nearer to one than x does, but their slopes need room.
    const Tensor sizes =
        abs(kernels::is_moderate(values, 2) ? to_compute_dtype(values, values.dtype())
                                            : widest(values));
    result = pow_with_zero_grad_at_zero(sum(pow_with_zero_grad_at_zero(sizes, ord), axes, keepdim),
                                        1 / ord);
  } else {
    const Tensor norms = norms_of(values, axes, reduced, ord);
    result = kernels::reshaped_alias(norms, shape);
    if (auto* node = record<NormNode>(result, {values}, reduced, ord)) {
      is_complex(x.dtype()) ? save_overwritable(node->saved.x, values) : node->saved.x.save(values);
      node->saved.norms.save(kernels::copy_of(norms));
    }
  }
  return result;
}

Tensor norm(const Tensor& x, const Axes& axes, const NormOptions& options) {
  const OpScope scope("norm", {x});
  const double ord = options.ord;
  if (std::isnan(ord)) fail<ValueError>("ord is ", ord, "; pass a number or an infinity");
  return unrounded_norm(x, axes, ord, options.keepdim).to(magnitude_dtype(x));
}

}  // namespace tapegrad
