#include "ops/src/common/scaling.h"

#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>

#include <limits>

#include "ops/src/maths/nodes.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// Unlike `abs`, it cannot overflow.
Tensor larger_parts(const Tensor& x) {
  const Tensor values = widest(x.detach());
  return is_complex(x.dtype()) ? maximum(abs(real(values)), abs(imag(values))) : abs(values);
}

}  // namespace

Tensor widest(const Tensor& x) {
  return x.defined() ? x.to(promote_types(x.dtype(), DType::Float64)) : x;
}

Tensor with_saturating_gradient(const Tensor& x, DType dtype) {
  if (dtype == DType::Float64) return widest(x);
  const double most = dtype == DType::Float16    ? 65504
                      : dtype == DType::BFloat16 ? 0x1.fep127
                                                 : std::numeric_limits<float>::max();
  // The gradient is clipped before it is narrowed.
  const Tensor wide = widest(x);
  Tensor copy = kernels::copy_of(wide);
  record<SaturationNode>(copy, {wide}, most);
  return copy;
}

Tensor exponents_of(const Tensor& x) {
  const Tensor logs = floor(log2(larger_parts(x)));
  return where(isfinite(logs), logs, 0);
}

Tensor times_power_of_two(const Tensor& x, const Tensor& exponents) {
  // Three such steps cross the whole range.
  constexpr double kStep = 1000;
  Tensor result = x;
  Tensor left = exponents;
  for (int i = 0; i < 3 && any(left).item<bool>(); ++i) {
    const Tensor step = clip(left, -kStep, kStep);
    result = result * pow(2, step);
    left = left - step;
  }
  return result;
}

Scaled scaled_slices(const Tensor& x, const Axes& axes) {
  const Tensor exponents = exponents_of(max(larger_parts(x), axes, true));
  return {times_power_of_two(widest(x), -exponents), exponents};
}

Scaled scaled_deviations(const Tensor& x, const Axes& axes) {
  const auto [values, exponents] = scaled_slices(x, axes);
  // A mean is rounded, but the distance to a nearby element is exact.
  const AxisSet reduced(axes, x.shape());
  Layout first = layout_of(values);
  for (int64_t axis = 0; axis < x.ndim(); ++axis) {
    if (reduced.contains(axis)) first.shape[axis] = 1;
  }
  const Tensor distances = values - alias(values, first);
  return {distances - mean(distances, axes, true), exponents};
}

}  // namespace tapegrad
