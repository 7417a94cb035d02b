#include "autograd/src/backward/backward_step.h"
#include "autograd/src/views/view.h"
#include "ops/src/arrays/nodes.h"

namespace tapegrad {

void ConcatNode::backward(BackwardStep& step) {
  for (int64_t input = 0; input < std::ssize(starts); ++input) {
    if (!step.needs(input)) continue;
    const auto part = [&](const Layout& whole) {
      return narrowed(whole, axis, starts[input], step.input_shape(input)[axis]);
    };
    step.send(input, make_view(step.grad(), part));
  }
}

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

}  // namespace tapegrad
