#include <tapegrad/indexing.h>
#include <tapegrad/maths.h>
#include <tapegrad/nn/losses.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <cmath>
#include <limits>

#include "nn/src/checks.h"
#include "ops/src/common/scaling.h"
#include "ops/src/fuse/formula.h"
#include "ops/src/maths/special/huber.h"
#include "ops/src/softmax/weighing.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/layout.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/magnitudes.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::nn {
namespace {

enum class Numbers { Real, RealOrComplex };

using In = Formula::In;

/// x in the compute dtype, unless it has 16 bits: then the formula widens it a block at a time.
Tensor as_operand(const Tensor& x, DType dtype) {
  return is_half(x.dtype()) && compute_dtype(dtype) == DType::Float32 ? x
                                                                      : x.to(compute_dtype(dtype));
}

struct Pair {
  Tensor input;
  Tensor target;
  DType result;
  /// What a mean divides by.
  int64_t count;

  bool is_recorded() const {
    return thread_state.grad_enabled && (input.requires_grad() || target.requires_grad());
  }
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
  return {as_operand(input, dtype), as_operand(target, dtype), real_dtype(dtype), input.numel()};
}

Tensor reduce(const Tensor& losses, Reduction reduction) {
  switch (reduction) {
    case Reduction::Mean: return mean(losses);
    case Reduction::Sum: return sum(losses);
    case Reduction::None: return losses;
    case Reduction::BatchMean: break;
  }
  refuse_reduction(reduction);
}

/// For an operand that may be overwritten before backward, although the formula `saves` it. A
/// 16-bit one is preserved when that happens.
Tensor overwritable(const Tensor& x, bool saves) {
  return saves && thread_state.grad_enabled && !is_half(x.dtype()) ? x.clone() : x;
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

/// The loss of each element, from operands of one dtype.
using EachLoss = Tensor (*)(In in, Care care);

template <EachLoss kEach>
TensorList in_compute_dtype(In in) {
  std::vector<Tensor> wide;
  wide.reserve(in.size());
  for (const Tensor& x : in) wide.push_back(is_half(x.dtype()) ? x.to(DType::Float32) : x);
  return kEach(wide, Care::Quick);
}

/// A loss of each element, and its reductions as one pass.
class Loss {
 public:
  template <EachLoss kEach>
  static Loss& of() {
    static constinit Loss loss(kEach, in_compute_dtype<kEach>, [](In in) -> TensorList {
      return in_compute_dtype<kEach>(in).tensors()[0].to(in[0].dtype());
    });
    return loss;
  }

  /// A mean divides by `count`.
  Tensor quickly(In in, Reduction reduction, DType result, int64_t count) {
    if (reduction == Reduction::Mean) return wide_.sum(in, static_cast<double>(count));
    if (reduction == Reduction::Sum) return wide_.sum(in);
    return reduce(is_half(result) && in[0].dtype() == result ? rounded_(in) : wide_(in), reduction);
  }

  /// `operands(care)` gives what the loss of an element takes.
  Tensor operator()(const Pair& pair, Reduction reduction, bool may_be_quick,
                    FunctionRef<std::vector<Tensor>(Care)> operands) {
    const auto formula = [&](Care care) {
      std::vector<Tensor> in = operands(care);
      if (care == Care::Quick) return quickly(in, reduction, pair.result, pair.count);
      for (Tensor& x : in) x = widened(x, care);
      Tensor reduced = reduce(each_(in, care), reduction);
      const int64_t elements = pair.input.numel();
      return pair.count == elements ? reduced : reduced * (elements / pair.count);
    };
    return quick_or_careful(may_be_quick, formula).to(pair.result);
  }

 private:
  constexpr Loss(EachLoss each, TensorList (*wide)(In), TensorList (*rounded)(In))
      : each_(each), wide_(wide), rounded_(rounded) {}

  EachLoss each_;
  Formula wide_, rounded_;
};

/// The operands of a loss of the difference. Both may be overwritten before backward, so unless
/// they have 16 bits it is their difference that is saved.
std::vector<Tensor> difference_operands(const Pair& pair, Care care) {
  const bool are_halves = is_half(pair.input.dtype()) && is_half(pair.target.dtype());
  if (care == Care::Careful || are_halves || !pair.is_recorded()) return {pair.input, pair.target};
  return {pair.input - pair.target};
}

/// `in` begins with the result of `difference_operands`, and ends with this many numbers.
Tensor difference(In in, size_t numbers = 0) {
  return in.size() - numbers == 1 ? in[0] : in[0] - in[1];
}

Tensor squared_distance(In in, Care /*care*/) {
  const Tensor d = difference(in);
  return is_complex(d.dtype()) ? real(d * conj(d)) : square(d);
}

Tensor distance(In in, Care /*care*/) { return abs(difference(in)); }

/// The last operand is delta.
template <Tensor (*kCurve)(const Operand&, const Operand&)>
Tensor along_curve(In in, Care /*care*/) {
  return kCurve(difference(in, 1), in.back());
}

Tensor distance_loss(Loss& loss, const Pair& pair, Reduction reduction) {
  const auto operands = [&](Care care) { return difference_operands(pair, care); };
  if (reduction != Reduction::None) return loss(pair, reduction, true, operands);
  // With no sum, only a result that is itself out of range can overflow.
  return loss.quickly(operands(Care::Quick), reduction, pair.result, 0).to(pair.result);
}

Tensor huber_of(Loss& loss, const Pair& pair, Reduction reduction, double delta) {
  const DType dtype = compute_dtype(pair.result);
  const bool fits = dtype == DType::Float64 || (delta >= 0x1p-126 && delta <= 0x1p127);
  return loss(pair, reduction, fits, [&](Care care) {
    std::vector<Tensor> in = difference_operands(pair, care);
    in.push_back(kernels::filled({}, delta, care == Care::Quick ? dtype : DType::Float64));
    return in;
  });
}

/// `kEach` times the last operand.
template <EachLoss kEach>
Tensor weighted(In in, Care care) {
  const Tensor& weight = in.back();
  std::vector<Tensor> others(in.begin(), in.end() - 1);
  if (care == Care::Careful) {
    // An element without weight may hold anything, which must not reach the gradient.
    const Tensor counted = (weight != 0) | (isfinite(in[0]) & isfinite(in[1]));
    for (const size_t i : {0, 1}) others[i] = where(counted, in[i], 0);
  }
  return weighed(kEach(others, care), weight, care);
}

/// `in` is the input, the target and whatever else `kEach` takes. The weight may be undefined.
template <EachLoss kEach>
Tensor weighted_loss(const Pair& pair, std::vector<Tensor> in, const Tensor& weight,
                     Reduction reduction) {
  if (weight.defined()) in.push_back(as_operand(weight, in[0].dtype()));
  Loss& loss = weight.defined() ? Loss::of<weighted<kEach>>() : Loss::of<kEach>();
  return loss(pair, reduction, true, [&](Care) { return in; });
}

bool wants_gradient(const Tensor& x) { return x.defined() && x.requires_grad(); }

/// Each logarithm has a floor. The floored elements never reach it, since its gradient there would
/// be infinite. `1 - p` is either zero or far above the floor.
Tensor binary_entropy(In in, Care /*care*/) {
  constexpr double kFloor = -100;
  const Tensor& p = in[0];
  const Tensor& y = in[1];
  const Tensor low = p < std::exp(kFloor);
  const Tensor high = p == 1;
  return (y - 1) * where(high, kFloor, log1p(-where(high, 0, p))) -
         y * where(low, kFloor, log(where(low, 1, p)));
}

/// A third operand weighs the positive term.
Tensor binary_entropy_of_logits(In in, Care care) {
  const Tensor& z = in[0];
  const Tensor& y = in[1];
  const Tensor positive = in.size() > 2 ? weighed(y, in[2], care) : y;
  return weighed(softplus(z), 1 - y, care) - weighed(log_sigmoid(z), positive, care);
}

template <bool kLogTarget>
Tensor divergence(In in, Care /*care*/) {
  const Tensor& y = in[1];
  const Tensor probability = kLogTarget ? exp(y) : y;
  // Impossible outcomes add nothing, whatever infinities stand for them on either side.
  const Tensor impossible = probability == 0;
  const Tensor log_target = kLogTarget ? where(impossible, 0, y) : log(where(impossible, 1, y));
  return probability * (log_target - where(impossible, 0, in[0]));
}

/// From the input at each label, and whether that counts.
Tensor negated_where_counted(In in, Care /*care*/) { return where(in[1], -in[0], 0); }

struct Labels {
  /// Int64, with 0 for an ignored label.
  Tensor classes;
  Tensor counted;
  int64_t count = 0;
};

Labels checked_labels(const Tensor& target, const Shape& shape, int64_t axis, int64_t ignored) {
  Labels labels = {kernels::copy_of(target, DType::Int64), allocate(target.shape(), DType::Bool)};
  auto* const classes = elements<int64_t>(labels.classes);
  auto* const counted = elements<bool>(labels.counted);
  const int64_t size = shape[axis];
  for (int64_t i = 0, samples = target.numel(); i < samples; ++i) {
    counted[i] = classes[i] != ignored;
    labels.count += counted[i] ? 1 : 0;
    classes[i] = counted[i] ? classes[i] : 0;
    if (classes[i] < 0 || classes[i] >= size) {
      fail<IndexError>("target holds ", classes[i], ", outside [0, ", size, ") for shape ", shape);
    }
  }
  return labels;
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
  return distance_loss(Loss::of<squared_distance>(), pair, options.reduction);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  const OpScope scope("l1_loss", {input, target});
  const Pair pair = checked_pair(input, target, Numbers::RealOrComplex);
  return distance_loss(Loss::of<distance>(), pair, options.reduction);
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target,
                      const SmoothL1LossOptions& options) {
  const OpScope scope("smooth_l1_loss", {input, target});
  const double beta = check_not_negative("beta", options.beta);
  const Pair pair = checked_pair(input, target);
  if (beta == 0) return distance_loss(Loss::of<distance>(), pair, options.reduction);
  return huber_of(Loss::of<along_curve<smooth_l1>>(), pair, options.reduction, beta);
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options) {
  const OpScope scope("huber_loss", {input, target});
  if (check_not_negative("delta", options.delta) == 0) {
    fail<ValueError>("delta is 0; it needs a number above 0");
  }
  const Pair pair = checked_pair(input, target);
  return huber_of(Loss::of<along_curve<huber>>(), pair, options.reduction, options.delta);
}

Tensor nll_loss(const Tensor& input, const Tensor& target, const NllLossOptions& options) {
  const OpScope scope("nll_loss", {input, target});
  const int64_t axis = input.ndim() < 2 ? 0 : 1;
  check_labels(input, target, options.weight, axis);
  const Labels labels = checked_labels(target, input.shape(), axis, options.ignore_index);
  check_weight("weight", options.weight, {input.size(axis)});

  const DType dtype = compute_dtype(input.dtype());
  const Tensor picked =
      squeeze(take_along_axis(input, unsqueeze(labels.classes, axis), axis), axis);
  const Tensor weight = options.weight.defined() ? options.weight.to(dtype) : Tensor();
  const auto formula = [&](Care care) {
    if (care == Care::Quick && !weight.defined()) {
      return Loss::of<negated_where_counted>().quickly({picked, labels.counted}, options.reduction,
                                                       input.dtype(), labels.count);
    }
    const Tensor terms = negated_where_counted({picked.to(dtype), labels.counted}, care);
    const Tensor weights = weight.defined() ? where(labels.counted, take(weight, labels.classes), 0)
                                            : labels.counted.to(dtype);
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
  check_weight("weight", options.weight, input.shape());
  // The slope at a tiny probability may not fit, although that of its logit does.
  const double tiny = input.dtype() == DType::Float16 ? 0x1p-12 : 0x1p-80;
  if (pair.is_recorded() && input.requires_grad() && !kernels::is_within(input, {.least = tiny})) {
    pair.input = with_saturating_gradient(pair.input, input.dtype());
    pair.target = pair.target.to(DType::Float64);
  }
  const bool weighs = wants_gradient(options.weight);
  return weighted_loss<binary_entropy>(
      pair,
      {overwritable(pair.input, pair.is_recorded() || weighs), overwritable(pair.target, weighs)},
      options.weight, options.reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BinaryCrossEntropyWithLogitsOptions& options) {
  const OpScope scope("binary_cross_entropy_with_logits", {input, target});
  const Pair pair = checked_pair(input, target);
  check_weight("pos_weight", options.pos_weight, input.shape());
  check_weight("weight", options.weight, input.shape());
  const bool tracks_others = wants_gradient(target) || wants_gradient(options.weight) ||
                             wants_gradient(options.pos_weight);
  const bool copies = tracks_others || (options.pos_weight.defined() && wants_gradient(input));
  std::vector<Tensor> in = {overwritable(pair.input, tracks_others),
                            overwritable(pair.target, copies)};
  if (options.pos_weight.defined())
    in.push_back(overwritable(as_operand(options.pos_weight, pair.result), copies));
  return weighted_loss<binary_entropy_of_logits>(pair, in, options.weight, options.reduction);
}

Tensor kl_div(const Tensor& input, const Tensor& target, const KlDivOptions& options) {
  const OpScope scope("kl_div", {input, target});
  Pair pair = checked_pair(input, target);
  const bool by_batch = options.reduction == Reduction::BatchMean;
  if (by_batch && input.ndim() > 0) pair.count = input.size(0);
  const bool tracks_target = wants_gradient(pair.target);
  // The gradient of a target is multiplied by it and then divided again.
  const bool may_be_quick =
      options.log_target || !tracks_target || kernels::is_within(pair.target, {.least = 0x1p-80});
  Loss& loss = options.log_target ? Loss::of<divergence<true>>() : Loss::of<divergence<false>>();
  return loss(pair, by_batch ? Reduction::Mean : options.reduction, may_be_quick, [&](Care) {
    const bool copies_target = tracks_target || (options.log_target && wants_gradient(input));
    return std::vector{overwritable(pair.input, tracks_target),
                       overwritable(pair.target, copies_target)};
  });
}

}  // namespace tapegrad::nn
