#include <tapegrad/arrays.h>
#include <tapegrad/creation.h>
#include <tapegrad/indexing.h>
#include <tapegrad/linalg.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/softmax.h>
#include <tapegrad/views.h>

#include <cmath>
#include <limits>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/upcalls.h"
#include "grad_ops/src/attention/kernels/attention_grad.h"
#include "grad_ops/src/derivatives/strong_zeros.h"
#include "ops/src/attention/nodes.h"
#include "ops/src/common/operands.h"
#include "ops/src/common/scaling.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {
namespace {

Tensor transposed(const Tensor& x) { return swapaxes(x, -1, -2); }

Tensor finite_part(const Tensor& x) { return where(isfinite(x), x, 0); }

/// The dot product of each row of a with each of b. With care, an infinity or a NaN in one row
/// reaches the gradient of no other.
Tensor pairwise(const Tensor& a, const Tensor& b, bool careful) {
  if (!careful) return matmul(a, transposed(b));
  const Tensor plain = matmul(a.detach(), transposed(b.detach()));
  return where(isfinite(plain), matmul(finite_part(a), transposed(finite_part(b))), plain);
}

/// `matmul`. With care, a weight of zero cancels whatever it meets.
Tensor weighted_sums(const Tensor& weights, const Tensor& rows, bool careful) {
  if (!careful) return matmul(weights, rows);
  const Tensor spoilt =
      matmul((weights != 0).to(rows.dtype()), (~isfinite(rows)).to(rows.dtype())) > 0;
  return where(spoilt, std::numeric_limits<double>::quiet_NaN(),
               matmul(weights, finite_part(rows)));
}

constexpr double kHiddenScore = -std::numeric_limits<double>::infinity();

Tensor recorded_scores(const kernels::Attention& in) {
  Tensor scores = pairwise(in.query * in.rules.scale, in.key, in.careful);
  if (in.mask.defined()) scores = scores + in.mask;
  if (in.mask.defined() && in.careful)
    scores = where(in.mask == kHiddenScore, kHiddenScore, scores);
  if (in.rules.diagonal) {
    const Tensor pairs = ones({scores.size(-2), scores.size(-1)}, DType::Bool);
    scores = where(tril(pairs, *in.rules.diagonal), scores, kHiddenScore);
  }
  return scores;
}

/// `idle` marks the queries whose results get no gradient, if there is need for care.
Tensor recorded_weights(const kernels::Attention& in, const Tensor& idle) {
  const Tensor scores = recorded_scores(in);
  if (!in.careful) {
    Tensor quick = softmax(scores, -1);
    if (kernels::all_finite(quick)) return quick;
  }
  const Tensor hidden = scores == kHiddenScore;
  Tensor blind = all(hidden, -1, true);
  if (in.careful) blind = blind | (idle & ~all(scores < -kHiddenScore, -1, true));
  return where(in.careful ? blind | hidden : blind, 0, softmax(where(blind, 0, scores), -1));
}

/// The kernel's dropout, for whatever broadcasts to the weights of a result of this shape.
auto recorded_dropout(const kernels::Attention& in, Shape shape) {
  Tensor kept;
  if (in.rules.drops()) {
    shape[-1] = in.key.size(-2);
    kept = allocate(shape, DType::Bool);
    kernels::draw_bernoulli(in.rules.stream, kept, 1 - in.rules.dropout_p);
  }
  return [kept, factor = in.rules.kept_factor()](const Tensor& x) {
    return kept.defined() ? where(kept, x, 0) * factor : x;
  };
}

void send_recorded(const kernels::Attention& in, const Tensor& grad, BackwardStep& step) {
  const bool careful = in.careful && !is_recording_transpose;
  const Tensor idle = in.careful ? all(grad == 0, -1, true) : Tensor();
  const Tensor weights = recorded_weights(in, idle);
  const auto dropped = recorded_dropout(in, grad.shape());
  if (step.needs(AttentionNode::kValue))
    step.send(AttentionNode::kValue, weighted_sums(transposed(dropped(weights)), grad, careful));
  Tensor weights_grad =
      dropped(step.strong_zero() ? matrix_product(grad, transposed(in.value), Strong::First)
                                 : pairwise(grad, in.value, careful));
  if (careful)
    weights_grad = where((weights == 0) | (idle & ~isfinite(weights_grad)), 0, weights_grad);
  // Measured from the heaviest key, as in the kernel.
  const Tensor heaviest = broadcast_to(argmax(weights, -1, true),
                                       subshape(grad.shape(), 0, grad.ndim() - 1) + Shape{1});
  weights_grad = weights_grad - take_along_axis(weights_grad.detach(), heaviest, -1);
  Tensor scores_grad = weights * (weights_grad - sum(weights * weights_grad, -1, true));
  if (careful) scores_grad = where(weights == 0, 0, scores_grad);
  if (step.needs(AttentionNode::kQuery))
    step.send(AttentionNode::kQuery, weighted_sums(scores_grad, in.key, careful) * in.rules.scale);
  if (step.needs(AttentionNode::kKey))
    step.send(AttentionNode::kKey,
              weighted_sums(transposed(scores_grad), in.query, careful) * in.rules.scale);
  step.send(AttentionNode::kMask, scores_grad);
}

/// Whether no product of the operands can overflow or meet a NaN.
bool suits_plain_formula(const kernels::Attention& in, const Tensor& grad) {
  const kernels::Magnitudes tame{.most = kernels::moderate(grad.dtype(), 5).most};
  return std::abs(in.rules.scale) <= tame.most && kernels::is_within(in.query, tame) &&
         kernels::is_within(in.key, tame) && kernels::is_within(in.value, tame) &&
         kernels::is_within(grad, tame);
}

}  // namespace

void AttentionNode::backward(BackwardStep& step) {
  const kernels::Attention in{unpack(saved.query), unpack(saved.key), unpack(saved.value),
                              unpack_if_saved(saved.mask), rules};
  const Tensor& grad = step.grad();
  if (grad.numel() == 0 || in.key.size(-2) == 0) return;
  const bool needs_terms = step.strong_zero() && (!kernels::all_finite(in.value) ||
                                                  (in.mask.defined() && kernels::has_nan(in.mask)));
  // The gradient of a mask is as large as all the weights, which the kernel never holds.
  if (thread_state.grad_enabled || step.needs(kMask) || needs_terms) {
    const auto wide = [&](const Tensor& x) { return to_compute_dtype(x, grad.dtype()); };
    const kernels::Attention plain{wide(in.query), wide(in.key), wide(in.value), wide(in.mask),
                                   rules};
    const Tensor plain_grad = wide(grad);
    if (!needs_terms && suits_plain_formula(plain, plain_grad)) {
      return send_recorded(plain, plain_grad, step);
    }
    return send_recorded(
        {widest(in.query), widest(in.key), widest(in.value), widest(in.mask), rules, true},
        widest(grad), step);
  }

  const Shape batch = subshape(grad.shape(), 0, grad.ndim() - 2);
  const auto allocate_grad = [&](int64_t input, const Tensor& x) {
    if (!step.needs(input) || x.numel() == 0) return Tensor();
    // The terms of a broadcast operand's gradient are not rounded before they are summed.
    const Shape shape = batch + Shape{x.size(-2), x.size(-1)};
    return allocate(shape, shape.numel() == x.numel() ? x.dtype() : compute_dtype(x.dtype()));
  };
  Tensor gradients[] = {allocate_grad(kQuery, in.query), allocate_grad(kKey, in.key),
                        allocate_grad(kValue, in.value)};
  kernels::attend_grad(gradients[0], gradients[1], gradients[2], in, grad);
  for (const Input input : {kQuery, kKey, kValue}) {
    if (gradients[input].defined()) step.send(input, std::move(gradients[input]));
  }
}

void AttentionNode::jvp(ForwardStep& step) {
  const auto wide = [&](const Tensor& x) {
    return step.is_careful() ? widest(x) : to_compute_dtype(x, dtype());
  };
  const kernels::Attention in{wide(unpack(saved.query)),
                              wide(unpack(saved.key)),
                              wide(unpack(saved.value)),
                              wide(unpack_if_saved(saved.mask)),
                              rules,
                              step.is_careful()};
  if (in.key.size(-2) == 0) return;
  const Strong strong = strong_zeros(step);
  const auto of = [&](Input input) { return wide(step.take_aligned(input)); };
  const Tensor weights = recorded_weights(in, kernels::filled({}, false, DType::Bool));
  const auto dropped = recorded_dropout(in, shape());
  const Tensor shares = dropped(weights);
  if (step.has(kValue)) step.add(matrix_product(shares, of(kValue), strong));

  Tensor scores = step.has(kMask) ? of(kMask) : Tensor();
  const auto add_scores = [&](const Tensor& queries, const Tensor& keys) {
    upcalls::add_term(scores, matrix_product(queries, transposed(keys), strong));
  };
  if (step.has(kQuery)) add_scores(of(kQuery), in.key * rules.scale);
  if (step.has(kKey)) add_scores(in.query * rules.scale, of(kKey));
  if (!scores.defined()) return;
  // The tangent of the weights is `terms - weights * sum(terms)`.
  const Tensor terms = times(std::move(scores), weights, strong);
  step.add(matrix_product(dropped(terms), in.value, strong));
  step.add(times(-sum(terms, -1, true), matrix_product(shares, in.value, strong), strong));
}

Coupling AttentionNode::coupling(int64_t input, const Shape& operand) const {
  if (input == kKey) return Coupling::of_matrices(operand, shape());
  return input == kValue ? Coupling::of_columns(operand, shape())
                         : Coupling::of_rows(operand, shape());
}

}  // namespace tapegrad
