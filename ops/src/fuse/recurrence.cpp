#include "ops/src/fuse/recurrence.h"

#include <tapegrad/arrays.h>
#include <tapegrad/linalg.h>
#include <tapegrad/views.h>

#include <algorithm>

#include "ops/src/fuse/nodes.h"
#include "ops/src/fuse/time_steps.h"

namespace tapegrad {
namespace {

/// If not, the ops promote the operands, or say what is wrong with them.
bool suits_time_steps(const RecurrentCell& cell, const std::vector<Tensor>& inputs) {
  const Tensor& hidden = inputs[RecurrenceNode::kStates];
  const int64_t width = hidden.size(-1);
  const int64_t rows = cell.gates * width;
  const auto has_same_dtype = [&](const Tensor& x) { return x.dtype() == hidden.dtype(); };
  return hidden.numel() > 0 && is_floating(hidden.dtype()) &&
         std::all_of(inputs.begin(), inputs.end(), has_same_dtype) &&
         inputs[RecurrenceNode::kWeight].shape() == Shape{rows, width} &&
         inputs[RecurrenceNode::kBias].shape() == Shape{rows};
}

}  // namespace

Tensor recur_op_by_op(const RecurrentCell& cell, const std::vector<Tensor>& inputs, bool reverse) {
  const Tensor& from_input = inputs[RecurrenceNode::kFromInput];
  const int64_t length = from_input.size(0);
  const int64_t gates = cell.gates;
  std::vector<Tensor> states(inputs.begin() + RecurrenceNode::kStates, inputs.end());
  std::vector<Tensor> results(static_cast<size_t>(length));
  for (int64_t i = 0; i < length; ++i) {
    const int64_t time = reverse ? length - 1 - i : i;
    const Tensor from_hidden =
        linear(states[0], inputs[RecurrenceNode::kWeight], inputs[RecurrenceNode::kBias]);
    states = cell.step(split(from_input[time], gates, -1), split(from_hidden, gates, -1), states)
                 .tensors();
    results[static_cast<size_t>(time)] = states[0];
  }
  results.insert(results.end(), states.begin() + 1, states.end());
  return stack(results);
}

Tensor recur(const RecurrentCell& cell, const Tensor& from_input, const Tensor& weight,
             const Tensor& bias, const std::vector<Tensor>& states, bool reverse) {
  std::vector<Tensor> inputs = {
      from_input.contiguous(), weight,
      bias.defined() ? bias : kernels::filled({weight.size(0)}, 0, weight.dtype())};
  inputs.insert(inputs.end(), states.begin(), states.end());
  const int64_t length = from_input.size(0);
  const bool records = is_recorded(inputs);
  // The weight must not be saved for a single step, unless the gradient goes on through it.
  if (!suits_time_steps(cell, inputs) || (records && length == 1 && !is_recorded({states[0]}))) {
    return recur_op_by_op(cell, inputs, reverse);
  }

  const DType dtype = weight.dtype();
  const Shape& shape = states[0].shape();
  const int64_t width = weight.size(1);
  const int64_t batch = shape.numel() / width;
  SequenceBuffers buffers = {
      rows_from(inputs[RecurrenceNode::kFromInput], 0, {length, batch, weight.size(0)}),
      allocate({records ? length : 1, batch, weight.size(0)}, dtype),
      {},
      reverse};
  const int64_t first_row = reverse ? length : 0;
  for (const Tensor& state : states) {
    buffers.states.push_back(allocate({length + 1, batch, width}, dtype));
    kernels::copy(rows_from(buffers.states.back(), first_row, shape), state);
  }
  step_forwards(cell, buffers, weight, inputs[RecurrenceNode::kBias]);

  Tensor out = allocate(Shape{length + std::ssize(states) - 1} + shape, dtype);
  kernels::copy(rows_from(out, 0, Shape{length} + shape),
                rows_from(buffers.states[0], buffers.after(), Shape{length} + shape));
  for (size_t i = 1; i < states.size(); ++i) {
    kernels::copy(rows_from(out, length + static_cast<int64_t>(i) - 1, shape),
                  rows_from(buffers.states[i], length - first_row, shape));
  }
  auto* node = record_list<RecurrenceNode>(out, inputs, cell, reverse);
  if (node == nullptr) return out;
  inputs[RecurrenceNode::kBias] = kernels::copy_of(inputs[RecurrenceNode::kBias]);
  for (size_t i = 0; i < states.size(); ++i) {
    inputs[RecurrenceNode::kStates + i] = rows_from(buffers.states[i], first_row, shape);
    node->states[i].save(buffers.states[i]);
  }
  for (size_t i = 0; i < inputs.size(); ++i) node->inputs[i].save(inputs[i], node->edges()[i]);
  node->from_hidden.save(buffers.from_hidden);
  return out;
}

}  // namespace tapegrad
