#include <tapegrad/arrays.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/upcalls.h"
#include "autograd/src/views/view.h"
#include "ops/src/arrays/kernels/cumsum.h"
#include "ops/src/arrays/nodes.h"
#include "ops/src/arrays/padding.h"

namespace tapegrad {

void PadNode::backward(BackwardStep& step) {
  const bool copies = padding.mode != PadMode::Constant && shape().numel() > 0;
  const Tensor sum = copies ? step.gradient().take_owned() : step.grad();
  const PoolVector<Border> borders = copies ? padding.borders(sum.shape()) : PoolVector<Border>();
  for (auto border = borders.rbegin(); border != borders.rend(); ++border) {
    const Tensor source =
        make_view(sum, [&](const Layout& whole) { return padding.source_of(*border, whole); });
    const Tensor copied =
        make_view(sum, [&](const Layout& whole) { return padding.place_of(*border, whole); });
    add_(source,
         copied.shape() == source.shape() ? copied : upcalls::sum_to(copied, source.shape()));
  }
  step.send(0, make_view(sum, [&](const Layout& whole) { return padding.interior(whole); }));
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
  if (!thread_state.grad_enabled)
    return step.send(0, kernels::running_sum(step.grad(), axis, true));
  step.send(0, flip(cumsum(flip(step.grad(), axis), axis), axis));
}

}  // namespace tapegrad
