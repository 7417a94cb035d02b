// Vectors divided by their norms, in recorded ops. See Note [Quick, then careful].
#include <tapegrad/maths.h>
#include <tapegrad/normalization.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <limits>

#include "ops/src/common/operands.h"
#include "ops/src/common/scaling.h"
#include "ops/src/reductions/nodes.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {
namespace {

void check_least_norm(double eps) {
  if (!(eps >= 0)) fail<ValueError>("eps is ", eps, "; pass 0 or more");
}

/// x for a result of `dtype`. A gradient is the difference of two terms, which must not be rounded
/// to 16 bits first. Without one, the kernels widen x themselves.
Tensor as_vectors(const Tensor& x, DType dtype, bool recorded) {
  return x.dtype() == dtype && !recorded ? x : to_compute_dtype(x, dtype);
}

/// In the compute dtype, with the axes kept.
Tensor wide_norms(const Tensor& x, const Axes& axes, double p) {
  return to_compute_dtype(unrounded_norm(x, axes, p, true), real_dtype(x.dtype()));
}

/// Unlike `clip`, it gives no gradient to a norm of just that size.
Tensor at_least(const Tensor& norms, const Operand& least) {
  return where(norms <= least, least, norms);
}

/// Undefined unless this many of the norms, and of those divisors, can be multiplied.
Tensor quick_divisors(const Tensor& x, const Axes& axes, double p, double eps, int factors) {
  const Tensor norms = wide_norms(x, axes, p);
  Tensor divisors = at_least(norms, eps);
  const kernels::Magnitudes moderate = kernels::moderate(norms.dtype(), factors);
  const bool fit = kernels::is_within(norms, moderate) &&
                   kernels::is_within(divisors, {moderate.least, moderate.most, false});
  return fit || x.numel() == 0 ? divisors : Tensor();
}

/// In Float64 or Complex128.
Tensor careful_unit_vectors(const Tensor& x, const Axes& axes, double p, double eps) {
  // The unit is the larger of eps and the largest element.
  const Tensor reach = max(abs(widest(x.detach())), axes, true);
  const Tensor exponents = exponents_of(clip(reach, eps, std::numeric_limits<double>::max()));
  const Tensor values = times_power_of_two(widest(x), -exponents);
  const Tensor least = times_power_of_two(kernels::filled({}, eps, DType::Float64), -exponents);
  return values / at_least(wide_norms(values, axes, p), least);
}

}  // namespace

Tensor normalize(const Tensor& x, const NormalizeOptions& options) {
  const OpScope scope("normalize", {x});
  const auto& [p, axes, eps] = options;
  if (!(p > 0)) fail<ValueError>("p is ", p, "; pass a number above zero, or infinity");
  check_least_norm(eps);
  if (x.ndim() == 0) return as_result(reshape(normalize(reshape(x, {1}), options), {}));
  const DType dtype = float_if_integral(x.dtype());
  const Tensor values = as_vectors(x, dtype, is_recorded({x}));
  const Tensor divisors = quick_divisors(values, axes, p, eps, 2);
  if (!divisors.defined()) return careful_unit_vectors(values, axes, p, eps).to(dtype);
  if (!is_half(values.dtype())) return (values / divisors).to(dtype);
  return compute(maths().divide[DType::Float32], dtype, {values, divisors});
}

Tensor cosine_similarity(const Tensor& x1, const Tensor& x2,
                         const CosineSimilarityOptions& options) {
  const OpScope scope("cosine_similarity", {x1, x2});
  const double eps = options.eps;
  check_least_norm(eps);
  const DType dtype = float_if_integral(checked_real(result_dtype(x1, x2)));
  Shape shape = broadcast_shapes(x1.shape(), x2.shape());
  if (shape.empty()) shape = {1};
  const int64_t axis = checked_axis(options.axis, shape);
  // Only the vectors themselves are broadcast, so all pairs of two lists cost a norm for each row.
  const auto vectors_of = [&](const Tensor& x) {
    Shape own = filled_shape(shape.ndim() - x.ndim(), 1) + x.shape();
    own[axis] = shape[axis];
    const Tensor values = as_vectors(x, dtype, is_recorded({x1, x2}));
    return own == x.shape() ? values : broadcast_to(values, own);
  };
  const Tensor a = vectors_of(x1);
  const Tensor b = vectors_of(x2);
  if (shape.numel() == 0) return sum(a * b, axis).to(dtype);
  const Tensor a_norms = quick_divisors(a, axis, 2, eps, 4);
  const Tensor b_norms = quick_divisors(b, axis, 2, eps, 4);
  if (!a_norms.defined() || !b_norms.defined()) {
    return sum(careful_unit_vectors(a, axis, 2, eps) * careful_unit_vectors(b, axis, 2, eps), axis)
        .to(dtype);
  }
  const Tensor products = is_half(a.dtype()) && is_half(b.dtype())
                              ? compute(maths().multiply, DType::Float32, {a, b})
                              : a * b;
  return (sum(products, axis) / squeeze(a_norms * b_norms, axis)).to(dtype);
}

}  // namespace tapegrad
