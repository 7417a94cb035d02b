#include <tapegrad/arrays.h>
#include <tapegrad/creation.h>
#include <tapegrad/linalg.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/softmax.h>
#include <tapegrad/views.h>

#include <limits>

#include "autograd/src/backward/backward_step.h"
#include "grad_ops/src/attention/kernels/attention_grad.h"
#include "ops/src/attention/nodes.h"
#include "tensor/src/core/raw.h"

namespace tapegrad {
namespace {

Tensor transposed(const Tensor& x) { return swapaxes(x, -1, -2); }

Tensor recorded_weights(const kernels::Attention& in) {
  constexpr double kMasked = -std::numeric_limits<double>::infinity();
  Tensor scores = matmul(in.query * in.scale, transposed(in.key));
  if (in.mask.defined()) scores = scores + in.mask;
  if (in.is_causal) {
    scores = where(tril(ones({scores.size(-2), scores.size(-1)}, DType::Bool)), scores, kMasked);
  }
  const Tensor fully_masked = all(scores == kMasked, -1, true);
  return where(fully_masked, 0, softmax(where(fully_masked, 0, scores), -1));
}

void send_recorded(const kernels::Attention& in, BackwardStep& step) {
  const Tensor weights = recorded_weights(in);
  if (step.needs(AttentionNode::kValue))
    step.send(AttentionNode::kValue, matmul(transposed(weights), step.grad()));
  const Tensor weights_grad = matmul(step.grad(), transposed(in.value));
  const Tensor scores_grad = weights * (weights_grad - sum(weights * weights_grad, -1, true));
  if (step.needs(AttentionNode::kQuery))
    step.send(AttentionNode::kQuery, matmul(scores_grad, in.key) * in.scale);
  if (step.needs(AttentionNode::kKey))
    step.send(AttentionNode::kKey, matmul(transposed(scores_grad), in.query) * in.scale);
  step.send(AttentionNode::kMask, scores_grad);
}

}  // namespace

void AttentionNode::backward(BackwardStep& step) {
  const kernels::Attention in{unpack(saved.query),
                              unpack(saved.key),
                              unpack(saved.value),
                              unpack_if_saved(saved.mask),
                              scale,
                              is_causal};
  const Tensor& grad = step.grad();
  if (grad.numel() == 0 || in.key.size(-2) == 0) return;
  // The gradient of a mask is as large as all the weights, which the kernel never holds.
  if (thread_state.grad_enabled || step.needs(kMask)) return send_recorded(in, step);

  const Shape batch = subshape(grad.shape(), 0, grad.ndim() - 2);
  const auto allocate_grad = [&](int64_t input, const Tensor& x) {
    if (!step.needs(input) || x.numel() == 0) return Tensor();
    return allocate(batch + Shape{x.size(-2), x.size(-1)}, x.dtype());
  };
  Tensor gradients[] = {allocate_grad(kQuery, in.query), allocate_grad(kKey, in.key),
                        allocate_grad(kValue, in.value)};
  kernels::attend_grad(gradients[0], gradients[1], gradients[2], in, grad);
  for (const Input input : {kQuery, kKey, kValue}) {
    if (gradients[input].defined()) step.send(input, std::move(gradients[input]));
  }
}

}  // namespace tapegrad
