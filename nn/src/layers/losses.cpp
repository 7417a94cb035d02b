#include <tapegrad/indexing.h>
#include <tapegrad/maths.h>
#include <tapegrad/nn/losses.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <cmath>

#include "nn/src/checks.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/layout.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"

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

Tensor reduce(const Tensor& losses, Reduction reduction, DType dtype) {
  switch (reduction) {
    case Reduction::Mean: return mean(losses).to(dtype);
    case Reduction::Sum: return sum(losses).to(dtype);
    case Reduction::None: return losses.to(dtype);
  }
  fail<ValueError>("reduction is ", static_cast<int>(reduction), "; it needs Mean, Sum or None");
}

Tensor weighted(const Tensor& terms, const char* name, const Tensor& weight) {
  if (!weight.defined()) return terms;
  if (!broadcasts_to(weight.shape(), terms.shape())) {
    fail<ShapeError>(name, " has shape ", weight.shape(), "; it needs to broadcast to ",
                     terms.shape());
  }
  if (is_complex(weight.dtype())) {
    fail<DTypeError>(name, " is ", weight.dtype(), "; it needs a real dtype");
  }
  return terms * weight.to(terms.dtype());
}

Tensor huber(const Tensor& difference, double delta) {
  const Tensor limited = clip(difference, -delta, delta);
  return limited * (difference - 0.5 * limited);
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
  const Tensor difference = pair.input - pair.target;
  const Tensor squares =
      is_complex(difference.dtype()) ? real(difference * conj(difference)) : square(difference);
  return reduce(squares, options.reduction, pair.result);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  const OpScope scope("l1_loss", {input, target});
  const Pair pair = checked_pair(input, target, Numbers::RealOrComplex);
  return reduce(abs(pair.input - pair.target), options.reduction, pair.result);
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target,
                      const SmoothL1LossOptions& options) {
  const OpScope scope("smooth_l1_loss", {input, target});
  const double beta = check_not_negative("beta", options.beta);
  const Pair pair = checked_pair(input, target);
  const Tensor difference = pair.input - pair.target;
  return reduce(beta == 0 ? abs(difference) : huber(difference, beta) / beta, options.reduction,
                pair.result);
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options) {
  const OpScope scope("huber_loss", {input, target});
  if (check_not_negative("delta", options.delta) == 0) {
    fail<ValueError>("delta is 0; it needs a number above 0");
  }
  const Pair pair = checked_pair(input, target);
  return reduce(huber(pair.input - pair.target, options.delta), options.reduction, pair.result);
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

  const DType dtype = compute_dtype(input.dtype());
  const Tensor picked = squeeze(take_along_axis(input, unsqueeze(labels, axis), axis), axis);
  const Tensor class_weights = options.weight.defined() ? take(options.weight, labels) : Tensor();
  const Tensor weights = weighted(counted.to(dtype), "weight", class_weights);
  const Tensor losses = where(counted, -picked.to(dtype), 0) * weights;
  if (options.reduction == Reduction::Mean) return (sum(losses) / sum(weights)).to(input.dtype());
  return reduce(losses, options.reduction, input.dtype());
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target,
                            const BinaryCrossEntropyOptions& options) {
  const OpScope scope("binary_cross_entropy", {input, target});
  const Pair pair = checked_pair(input, target);
  const Tensor outside = (pair.input < 0) | (pair.input > 1);
  if (any(outside).item<bool>()) {
    fail<ValueError>("input holds ", masked_select(pair.input, outside)[0].item<double>(),
                     ", outside [0, 1]; for logits use binary_cross_entropy_with_logits");
  }
  const Tensor positive = pair.target * floored_log(pair.input);
  const Tensor losses = (pair.target - 1) * floored_log_of_complement(pair.input) - positive;
  return reduce(weighted(losses, "weight", options.weight), options.reduction, pair.result);
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BinaryCrossEntropyWithLogitsOptions& options) {
  const OpScope scope("binary_cross_entropy_with_logits", {input, target});
  const Pair pair = checked_pair(input, target);
  const Tensor positive =
      weighted(pair.target * log_sigmoid(pair.input), "pos_weight", options.pos_weight);
  const Tensor losses = (1 - pair.target) * softplus(pair.input) - positive;
  return reduce(weighted(losses, "weight", options.weight), options.reduction, pair.result);
}

Tensor kl_div(const Tensor& input, const Tensor& target, const KlDivOptions& options) {
  const OpScope scope("kl_div", {input, target});
  const Pair pair = checked_pair(input, target);
  const Tensor probability = options.log_target ? exp(pair.target) : pair.target;
  // Impossible outcomes add nothing, whatever infinities stand for them on either side.
  const Tensor impossible = probability == 0;
  const Tensor log_target = options.log_target ? where(impossible, 0, pair.target)
                                               : log(where(impossible, 1, pair.target));
  return reduce(probability * (log_target - where(impossible, 0, pair.input)), options.reduction,
                pair.result);
}

}  // namespace tapegrad::nn
