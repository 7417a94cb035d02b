#include <tapegrad/arrays.h>
#include <tapegrad/views.h>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/upcalls.h"
#include "autograd/src/views/view.h"
#include "ops/src/arrays/nodes.h"

namespace tapegrad {

void ConstantPadNode::backward(BackwardStep& step) {
  const auto interior = [&](const Layout& whole) {
    return padded_interior(whole, starts, step.input_shape(0));
  };
  step.send(0, make_view(step.grad(), interior));
}

void TileNode::backward(BackwardStep& step) {
  const Tensor copies = reshape(step.grad(), all_copies);
  const Tensor total = all_copies == one_copy ? copies : upcalls::sum_to(copies, one_copy);
  step.send(0, reshape(total, step.input_shape(0)));
}

void RollNode::backward(BackwardStep& step) {
  Shape back = shifts;
  for (int64_t& shift : back) shift = -shift;
  step.send(0, flat ? roll(step.grad(), back[0]) : roll(step.grad(), back, Axes::all()));
}

void TriangleNode::backward(BackwardStep& step) {
  step.send(0, lower ? tril(step.grad(), offset) : triu(step.grad(), offset));
}

void CumsumNode::backward(BackwardStep& step) {
  step.send(0, flip(cumsum(flip(step.grad(), axis), axis), axis));
}

}  // namespace tapegrad
