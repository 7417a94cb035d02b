#include <tapegrad/arrays.h>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/views/view.h"
#include "grad_ops/src/derivatives/sparse/pattern_step.h"
#include "ops/src/arrays/nodes.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// The tangents of every input of a join, with zeros for those that have none.
std::vector<Tensor> tangents_to_join(ForwardStep& step,
                                     FunctionRef<Shape(int64_t)> batch_shape_of) {
  const Tensor zero = kernels::filled({}, 0, step.dtype());
  std::vector<Tensor> parts;
  parts.reserve(static_cast<size_t>(step.inputs()));
  for (int64_t input = 0; input < step.inputs(); ++input) {
    parts.push_back(step.has(input) ? step.tangents(input)
                                    : broadcast_view(zero, batch_shape_of(input)));
  }
  return parts;
}

}  // namespace

void ConcatNode::backward(BackwardStep& step) {
  for (int64_t input = 0; input < std::ssize(starts); ++input) {
    if (!step.needs(input)) continue;
    const auto part = [&](const Layout& whole) {
      return narrowed(whole, axis, starts[input], step.input_shape(input)[axis]);
    };
    step.send(input, make_view(step.grad(), part));
  }
}

void ConcatNode::jvp(ForwardStep& step) {
  const auto shape_of = [&](int64_t input) {
    Shape part = step.shape();
    part[axis + 1] =
        (input + 1 < step.inputs() ? starts[input + 1] : part[axis + 1]) - starts[input];
    return part;
  };
  step.add(concat(tangents_to_join(step, shape_of), axis + 1));
}

Coupling ConcatNode::coupling(int64_t /*input*/, const Shape& operand) const {
  return Coupling::along(AxisSet(), operand, shape());
}

void ConcatNode::find_dependencies(PatternStep& step) { jvp(step); }

void StackNode::backward(BackwardStep& step) {
  for (int64_t input = 0; input < std::ssize(edges()); ++input) {
    if (!step.needs(input)) continue;
    const auto part = [&](const Layout& whole) {
      return Layout{with_axis_removed(whole.shape, axis), with_axis_removed(whole.strides, axis),
                    whole.offset + input * whole.strides[axis]};
    };
    step.send(input, make_view(step.grad(), part));
  }
}

void StackNode::jvp(ForwardStep& step) {
  const auto shape_of = [&](int64_t) { return with_axis_removed(step.shape(), axis + 1); };
  step.add(stack(tangents_to_join(step, shape_of), axis + 1));
}

Coupling StackNode::coupling(int64_t /*input*/, const Shape& operand) const {
  return Coupling().align(with_axis_inserted(operand, axis, 1), shape());
}

void StackNode::find_dependencies(PatternStep& step) { jvp(step); }

}  // namespace tapegrad
