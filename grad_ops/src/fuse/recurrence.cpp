#include <tapegrad/autograd.h>
#include <tapegrad/linalg.h>
#include <tapegrad/views.h>

#include "autograd/src/backward/backward_step.h"
#include "grad_ops/src/derivatives/linear_map.h"
#include "grad_ops/src/derivatives/per_sample/sample_step.h"
#include "ops/src/fuse/nodes.h"
#include "ops/src/fuse/time_steps.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// The node's op, recorded again op by op, with an operand for each input that is `wanted`.
struct Unrolled {
  Unrolled(RecurrenceNode& node, FunctionRef<bool(int64_t)> wanted) {
    std::vector<Tensor> operands;
    for (size_t i = 0; i < node.edges().size(); ++i)
      operands.push_back(node.unpack(node.inputs[i]));
    const ScopedValue name(thread_state.op, node.name());
    const ScopedValue recording(thread_state.grad_enabled, true);
    for (int64_t input = 0; Tensor & x : operands) {
      // A node of its own, so that a pass ends here even if one input was made from another.
      if (wanted(input++)) inputs.push_back(x = x.clone().requires_grad_());
    }
    result = recur_op_by_op(*node.cell, operands, node.reverse);
  }

  std::vector<Tensor> inputs;
  Tensor result;
};

void send_unrolled_gradients(RecurrenceNode& node, BackwardStep& step) {
  const Unrolled unrolled(node, [&](int64_t input) { return step.needs(input); });
  std::vector<Tensor> gradients = grad(unrolled.result, unrolled.inputs,
                                       {.grad_outputs = {step.grad()},
                                        .create_graph = thread_state.grad_enabled,
                                        .strong_zero = step.strong_zero()});
  auto next = gradients.begin();
  for (int64_t input = 0; input < std::ssize(node.edges()); ++input) {
    if (step.needs(input)) step.send(input, std::move(*next++));
  }
}

/// One run backwards through time.
struct StepGradients {
  StepGradients(RecurrenceNode& node, const Tensor& grad) {
    const Tensor weight = node.unpack(node.inputs[RecurrenceNode::kWeight]);
    SequenceBuffers buffers = {{}, node.unpack(node.from_hidden), {}, node.reverse};
    buffers.from_input = rows_from(node.unpack(node.inputs[RecurrenceNode::kFromInput]), 0,
                                   buffers.from_hidden.shape());
    for (size_t i = 0; i < node.cell->states; ++i)
      buffers.states.push_back(node.unpack(node.states[i]));
    const int64_t batch = buffers.from_hidden.size(1);
    const Shape stacked = {grad.size(0), batch, weight.size(1)};
    gradients =
        step_backwards(*node.cell, buffers, weight, rows_from(grad.contiguous(), 0, stacked));
    const int64_t rows = buffers.length() * batch;
    projected = rows_from(gradients.from_hidden, 0, {rows, weight.size(0)});
    hidden = rows_from(buffers.states[0], buffers.before(), {rows, weight.size(1)});
  }

  SequenceBuffers gradients;
  /// For each time and sequence, the gradient of the projection, and the state that was projected.
  Tensor projected, hidden;
};

}  // namespace

void RecurrenceNode::backward(BackwardStep& step) {
  if (thread_state.grad_enabled) return send_unrolled_gradients(*this, step);
  const auto [gradients, projected, hidden] = StepGradients(*this, step.grad());
  if (step.strong_zero() && (kernels::has_nan(projected) || kernels::has_nan(hidden))) {
    return send_unrolled_gradients(*this, step);
  }
  if (step.needs(kWeight)) step.send(kWeight, matmul(swapaxes(projected, 0, 1), hidden));
  step.send(kBias, projected);
  const auto send_rows = [&](int64_t input, const Tensor& rows) {
    if (step.needs(input)) step.send(input, rows_from(rows, 0, step.input_shape(input)));
  };
  send_rows(kFromInput, gradients.from_input);
  for (int64_t input = kStates; const Tensor& state : gradients.states) send_rows(input++, state);
}

void RecurrenceNode::jvp(ForwardStep& step) {
  const Unrolled unrolled(*this, [&](int64_t input) { return step.has(input); });

  std::vector<Tensor> tangents;
  for (int64_t input = 0; input < step.inputs(); ++input) {
    if (step.has(input)) tangents.push_back(step.tangents(input));
  }
  step.add(LinearMap(edges_of(unrolled.inputs), edges_of({unrolled.result})).push(tangents)[0]);
}

Coupling RecurrenceNode::coupling(int64_t input, const Shape& operand) const {
  if (input == kWeight || input == kBias) return Node::coupling(input, operand);
  const Shape result = shape();
  const int64_t sequences = subshape(result, 1, result.ndim() - 1).numel();
  return Coupling()
      .mix(input == kFromInput ? operand[0] : 1, result[0])
      .pair(sequences, sequences)
      .mix(operand[-1], result[-1]);
}

Tensor RecurrenceNode::per_sample_grad(const SampleStep& step) {
  const auto place = step.axis().place_in(
      {shape()[0], step.grad().numel() / shape()[0] / shape()[-1], shape()[-1]});
  if ((step.input() != kWeight && step.input() != kBias) || !place || place->axis != 1) {
    return Node::per_sample_grad(step);
  }
  const auto [gradients, projected, hidden] = StepGradients(*this, step.grad());
  if (kernels::has_nan(projected)) return Node::per_sample_grad(step);
  if (step.input() == kWeight) return step.outer_products(projected, hidden, place->stride);
  const Tensor ones = kernels::filled({projected.size(0), 1}, 1, projected.dtype());
  return squeeze(step.outer_products(projected, ones, place->stride), -1);
}

}  // namespace tapegrad
