#include <tapegrad/indexing.h>
#include <tapegrad/maths.h>
#include <tapegrad/nn/losses.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <cmath>
#include <limits>

#include "nn/src/checks.h"
#include "ops/src/softmax/weighing.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/layout.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad::nn {
namespace {

enum class Numbers { Real, RealOrComplex };

/// A loss's operands, widened so that 16-bit floats round once.
struct Pair {
  Tensor input;
  Tensor target;
  DType result;
};

Pair checked_pair(const Tensor& input, const Tensor& target, Numbers numbers = Numbers::Real) {
  if (input.shape() != target.shape()) {
    fail<ShapeError>("input has shape ", input.shape(), " and target ", target.shape(),
                     "; they need the same, so reshape or broadcast_to one");
  }
  const DType dtype = promote_types(input.dtype(), target.dtype());
  if (!is_differentiable(input.dtype()) || (is_complex(dtype) && numbers == Numbers::Real)) {
    fail<DTypeError>("input is ", input.dtype(), " and target ", target.dtype(), "; it needs a ",
                     numbers == Numbers::Real ? "floating input and a real target"
                                              : "floating or complex input");
  }
  return {input.to(compute_dtype(dtype)), target.to(compute_dtype(dtype)), real_dtype(dtype)};
}

Tensor reduce(const Tensor& losses, Reduction reduction) {
  switch (reduction) {
    case Reduction::Mean: return mean(losses);
    case Reduction::Sum: return sum(losses);
    case Reduction::None: return losses;
  }
  fail<ValueError>("reduction is ", static_cast<int>(reduction), "; it needs Mean, Sum or None");
}

Tensor weighted(const Tensor& terms, const Tensor& weight, Care care) {
  return weight.defined() ? weighed(terms, weight.to(terms.dtype()), care) : terms;
}

void check_weight(const char* name, const Tensor& weight, const Shape& shape) {
  if (!weight.defined()) return;
  if (!broadcasts_to(weight.shape(), shape)) {
    fail<ShapeError>(name, " has shape ", weight.shape(), "; it needs to broadcast to ", shape);
  }
  if (is_complex(weight.dtype())) {
    fail<DTypeError>(name, " is ", weight.dtype(), "; it needs a real dtype");
  }
}

/// Weighs and reduces `each(input, target, care)`.
template <class Each>
Tensor loss_of(const Pair& pair, const Tensor& weight, Reduction reduction, bool may_be_quick,
               const Each& each) {
  check_weight("weight", weight, pair.input.shape());
  const auto formula = [&](Care care) {
    Tensor input = widened(pair.input, care);
    Tensor target = widened(pair.target, care);
    if (care == Care::Careful && weight.defined()) {
      // An element without weight may hold anything, which must not reach the gradient.
      const Tensor counted = (weight != 0) | (isfinite(input) & isfinite(target));
      input = where(counted, input, 0);
      target = where(counted, target, 0);
    }
    return reduce(weighted(each(input, target, care), weight, care), reduction);
  };
  return quick_or_careful(may_be_quick, formula).to(pair.result);
}

/// Reduces `each(input - target)`, where `is_single` says that `each` is one op.
template <class Each>
Tensor loss_of_difference(const Pair& pair, Reduction reduction, bool is_single, const Each& each) {
  if (is_single && reduction == Reduction::None)
    return each(pair.input - pair.target).to(pair.result);
  return loss_of(pair, {}, reduction, true, [&](const Tensor& input, const Tensor& target, Care) {
    return each(input - target);
  });
}

/// The Huber loss over `divisor`, which divides first so that no square is out of range.
Tensor huber(const Tensor& difference, double delta, double divisor) {
  const Tensor limited = clip(difference, -delta, delta);
  return (divisor == 1 ? limited : limited / divisor) * (difference - 0.5 * limited);
}

/// x as Float64. A finite gradient that `dtype` cannot hold comes back as the nearest that it can.
Tensor with_saturating_gradient(const Tensor& x, DType dtype) {
  Tensor wide = x.to(DType::Float64);
  if (dtype == DType::Float64 || !wide.requires_grad()) return wide;
  const double most = dtype == DType::Float16    ? 65504
                      : dtype == DType::BFloat16 ? 0x1.fep127
                                                 : std::numeric_limits<float>::max();
  if (x.dtype() == DType::Float64) wide = wide.clone();
  wide.register_hook(
      [most](const Tensor& grad) { return where(isinf(grad), grad, clip(grad, -most, most)); });
  return wide;
}

/// `log(x)`, or the floor where that is less. The floored elements never reach the logarithm, whose
/// gradient there would be infinite.
Tensor floored_log(const Tensor& x) {
  constexpr double kFloor = -100;
  const Tensor floored = x < std::exp(kFloor);
  return where(floored, kFloor, log(where(floored, 1, x)));
}

/// The same of `1 - x`, which is either zero or far above the floor.
Tensor floored_log_of_complement(const Tensor& x) {
  const Tensor floored = x == 1;
  return where(floored, floored_log(1 - x.detach()), log1p(-where(floored, 0, x)));
}

void check_labels(const Tensor& input, const Tensor& target, const Tensor& weight, int64_t axis) {
  if (input.ndim() == 0 || target.shape() != with_axis_removed(input.shape(), axis)) {
    fail<ShapeError>("input has shape ", input.shape(), " and target ", target.shape(),
                     "; they need [C] and [], or [N, C, ...] and [N, ...]");
  }
  if (!is_floating(input.dtype()) ||
      (target.dtype() != DType::Int32 && target.dtype() != DType::Int64)) {
    fail<DTypeError>("input is ", input.dtype(), " and target ", target.dtype(),
                     "; they need a floating dtype, and Int32 or Int64");
  }
  if (weight.defined() && weight.shape() != Shape{input.size(axis)}) {
    fail<ShapeError>("weight has shape ", weight.shape(), "; it needs [", input.size(axis), "]");
  }
}

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  const OpScope scope("mse_loss", {input, target});
  const Pair pair = checked_pair(input, target, Numbers::RealOrComplex);
  return loss_of_difference(pair, options.reduction, true, [](const Tensor& d) {
    return is_complex(d.dtype()) ? real(d * conj(d)) : square(d);
  });
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  const OpScope scope("l1_loss", {input, target});
  const Pair pair = checked_pair(input, target, Numbers::RealOrComplex);
  return loss_of_difference(pair, options.reduction, true, [](const Tensor& d) { return abs(d); });
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target,
                      const SmoothL1LossOptions& options) {
  const OpScope scope("smooth_l1_loss", {input, target});
  const double beta = check_not_negative("beta", options.beta);
  const Pair pair = checked_pair(input, target);
  return loss_of_difference(pair, options.reduction, false, [=](const Tensor& d) {
    const bool rounds_to_zero = d.dtype() == DType::Float32 && beta < 0x1p-149;
    return beta == 0 || rounds_to_zero ? abs(d) : huber(d, beta, beta);
  });
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options) {
  const OpScope scope("huber_loss", {input, target});
  if (check_not_negative("delta", options.delta) == 0) {
    fail<ValueError>("delta is 0; it needs a number above 0");
  }
  const Pair pair = checked_pair(input, target);
  return loss_of_difference(pair, options.reduction, false,
                            [&](const Tensor& d) { return huber(d, options.delta, 1); });
}

Tensor nll_loss(const Tensor& input, const Tensor& target, const NllLossOptions& options) {
  const OpScope scope("nll_loss", {input, target});
  const int64_t axis = input.ndim() < 2 ? 0 : 1;
  check_labels(input, target, options.weight, axis);
  const Tensor counted = target != options.ignore_index;
  const Tensor labels = where(counted, target, 0);
  const Tensor outside = (labels < 0) | (labels >= input.size(axis));
  if (any(outside).item<bool>()) {
    fail<IndexError>("target holds ", masked_select(labels, outside)[0].item<int64_t>(),
                     ", outside [0, ", input.size(axis), ") for shape ", input.shape());
  }
  check_weight("weight", options.weight, {input.size(axis)});

  const DType dtype = compute_dtype(input.dtype());
  const Tensor picked = squeeze(take_along_axis(input, unsqueeze(labels, axis), axis), axis);
  const Tensor terms = where(counted, -picked.to(dtype), 0);
  const Tensor weight = options.weight.defined() ? options.weight.to(dtype) : Tensor();
  const Tensor weights =
      weight.defined() ? where(counted, take(weight, labels), 0) : counted.to(dtype);
  const auto formula = [&](Care care) {
    const bool divides = options.reduction == Reduction::Mean;
    const Tensor factors = divides ? relative_weights(weights, care) : widened(weights, care);
    const Tensor losses = weighed(widened(terms, care), factors, care);
    return divides ? weighted_mean(losses, factors, care) : reduce(losses, options.reduction);
  };
  return quick_or_careful(kernels::is_moderate(weight, 4), formula).to(input.dtype());
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target,
                            const BinaryCrossEntropyOptions& options) {
  const OpScope scope("binary_cross_entropy", {input, target});
  Pair pair = checked_pair(input, target);
  const Tensor outside = (pair.input < 0) | (pair.input > 1);
  if (any(outside).item<bool>()) {
    fail<ValueError>("input holds ", masked_select(pair.input, outside)[0].item<double>(),
                     ", outside [0, 1]; for logits use binary_cross_entropy_with_logits");
  }
  // The slope at a tiny probability may not fit, although that of its logit does.
  const double tiny = input.dtype() == DType::Float16 ? 0x1p-12 : 0x1p-80;
  if (pair.input.requires_grad() && !kernels::is_within(pair.input, {.least = tiny})) {
    pair.input = with_saturating_gradient(pair.input, input.dtype());
    pair.target = pair.target.to(DType::Float64);
  }
  return loss_of(pair, options.weight, options.reduction, true,
                 [](const Tensor& p, const Tensor& y, Care) {
                   return (y - 1) * floored_log_of_complement(p) - y * floored_log(p);
                 });
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BinaryCrossEntropyWithLogitsOptions& options) {
  const OpScope scope("binary_cross_entropy_with_logits", {input, target});
  const Pair pair = checked_pair(input, target);
  check_weight("pos_weight", options.pos_weight, input.shape());
  return loss_of(pair, options.weight, options.reduction, true,
                 [&](const Tensor& z, const Tensor& y, Care care) {
                   const Tensor positive =
                       weighed(log_sigmoid(z), weighted(y, options.pos_weight, care), care);
                   return weighed(softplus(z), 1 - y, care) - positive;
                 });
}

Tensor kl_div(const Tensor& input, const Tensor& target, const KlDivOptions& options) {
  const OpScope scope("kl_div", {input, target});
  const Pair pair = checked_pair(input, target);
  // The gradient of a target is multiplied by it and then divided again.
  const bool may_be_quick = options.log_target || !pair.target.requires_grad() ||
                            kernels::is_within(pair.target, {.least = 0x1p-80});
  return loss_of(pair, {}, options.reduction, may_be_quick,
                 [&](const Tensor& x, const Tensor& y, Care) {
                   const Tensor probability = options.log_target ? exp(y) : y;
                   // Impossible outcomes add nothing, whatever infinities stand for them on either
                   // side.
                   const Tensor impossible = probability == 0;
                   const Tensor log_target =
                       options.log_target ? where(impossible, 0, y) : log(where(impossible, 1, y));
                   return probability * (log_target - where(impossible, 0, x));
                 });
}

}  // namespace tapegrad::nn
