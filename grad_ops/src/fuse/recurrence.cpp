#include <tapegrad/autograd.h>
#include <tapegrad/linalg.h>
#include <tapegrad/views.h>

#include "autograd/src/backward/backward_step.h"
#include "ops/src/fuse/nodes.h"
#include "ops/src/fuse/time_steps.h"

namespace tapegrad {
namespace {

void send_recorded_gradients(const RecurrenceNode& node, BackwardStep& step,
                             std::vector<Tensor> operands) {
  const ScopedValue name(thread_state.op, node.name());
  std::vector<Tensor> needed;
  for (int64_t input = 0; Tensor & x : operands) {
    // A node of its own, so that the pass ends here even if one input was made from another.
    if (step.needs(input++)) needed.push_back(x = x.clone());
  }
  std::vector<Tensor> gradients = grad(recur_op_by_op(*node.cell, operands, node.reverse), needed,
                                       {.grad_outputs = {step.grad()}, .create_graph = true});
  auto next = gradients.begin();
  for (int64_t input = 0; input < std::ssize(operands); ++input) {
    if (step.needs(input)) step.send(input, std::move(*next++));
  }
}

}  // namespace

void RecurrenceNode::backward(BackwardStep& step) {
  std::vector<Tensor> operands;
  for (size_t i = 0; i < edges().size(); ++i) operands.push_back(unpack(inputs[i]));
  if (thread_state.grad_enabled) return send_recorded_gradients(*this, step, std::move(operands));

  SequenceBuffers buffers = {{}, unpack(from_hidden), {}, reverse};
  buffers.from_input = rows_from(operands[kFromInput], 0, buffers.from_hidden.shape());
  for (size_t i = 0; i < cell->states; ++i) buffers.states.push_back(unpack(states[i]));
  const Tensor& weight = operands[kWeight];
  const int64_t batch = buffers.from_hidden.size(1);
  const Shape stacked = {step.grad().size(0), batch, weight.size(1)};
  const SequenceBuffers gradients =
      step_backwards(*cell, buffers, weight, rows_from(step.grad().contiguous(), 0, stacked));

  const int64_t samples = buffers.length() * batch;
  const Tensor projected = rows_from(gradients.from_hidden, 0, {samples, weight.size(0)});
  if (step.needs(kWeight)) {
    const Tensor hidden = rows_from(buffers.states[0], buffers.before(), {samples, weight.size(1)});
    step.send(kWeight, matmul(swapaxes(projected, 0, 1), hidden));
  }
  step.send(kBias, projected);
  step.send(kFromInput, rows_from(gradients.from_input, 0, operands[kFromInput].shape()));
  for (int64_t input = kStates; const Tensor& state : gradients.states) {
    step.send(input++, rows_from(state, 0, operands.back().shape()));
  }
}

}  // namespace tapegrad
