#include <tapegrad/arrays.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/upcalls.h"
#include "autograd/src/views/view.h"
#include "grad_ops/src/derivatives/sparse/pattern_step.h"
#include "ops/src/arrays/kernels/cumsum.h"
#include "ops/src/arrays/nodes.h"
#include "ops/src/arrays/padding.h"

namespace tapegrad {
namespace {

/// Each element of a running sum or product depends on those up to it.
void unite_with_earlier(PatternStep& step, const Shape& shape, int64_t axis) {
  Tensor united = step.take_owned(0);
  auto* ids = elements<int64_t>(united);
  const int64_t stride = contiguous_strides(shape)[axis];
  for (int64_t at = 0, length = shape[axis]; at < united.numel(); ++at) {
    if (at / stride % length > 0) ids[at] = step.sets().unite(ids[at - stride], ids[at]);
  }
  step.add(std::move(united));
}

}  // namespace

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

void PadNode::jvp(ForwardStep& step) {
  std::vector<PadWidth> widths = {{0, 0}};
  for (int64_t axis = 0; axis < padding.sizes.ndim(); ++axis) {
    const int64_t before = padding.starts[axis];
    widths.push_back({before, step.shape()[axis + 1] - before - padding.sizes[axis]});
  }
  step.add(pad(step.tangents(0), widths, {.mode = padding.mode}));
}

Coupling PadNode::coupling(int64_t /*input*/, const Shape& operand) const {
  return Coupling::along(AxisSet(), operand, shape());
}

void PadNode::find_dependencies(PatternStep& step) { jvp(step); }

void TileNode::backward(BackwardStep& step) {
  const Tensor copies = reshape(step.grad(), all_copies);
  const Tensor total = all_copies == one_copy ? copies : upcalls::sum_to(copies, one_copy);
  step.send(0, reshape(total, step.input_shape(0)));
}

void TileNode::jvp(ForwardStep& step) {
  step.add_reshaped(
      broadcast_to(reshape(step.tangents(0), step.batched(one_copy)), step.batched(all_copies)));
}

Coupling TileNode::coupling(int64_t /*input*/, const Shape& /*operand*/) const {
  return Coupling().align(one_copy, all_copies);
}

void TileNode::find_dependencies(PatternStep& step) { jvp(step); }

void RollNode::backward(BackwardStep& step) {
  Shape back = shifts;
  for (int64_t& shift : back) shift = -shift;
  step.send(0, flat ? roll(step.grad(), back[0]) : roll(step.grad(), back, Axes::all()));
}

void RollNode::jvp(ForwardStep& step) {
  const Tensor& tangents = step.tangents(0);
  step.add_reshaped(flat ? roll(reshape(tangents, {step.count(), -1}), shifts[0], 1)
                         : roll(tangents, Shape{0} + shifts, Axes::all()));
}

Coupling RollNode::coupling(int64_t input, const Shape& operand) const {
  if (flat) return Node::coupling(input, operand);
  AxisSet rolled;
  for (int64_t axis = 0; axis < shifts.ndim(); ++axis) {
    if (shifts[axis] != 0) rolled.insert(axis);
  }
  return Coupling::along(rolled, operand, operand);
}

void RollNode::find_dependencies(PatternStep& step) { jvp(step); }

void TriangleNode::backward(BackwardStep& step) {
  step.send(0, lower ? tril(step.grad(), offset) : triu(step.grad(), offset));
}

void TriangleNode::jvp(ForwardStep& step) {
  const Tensor matrices = broadcast_view(step.take_aligned(0), step.shape());
  step.add(lower ? tril(matrices, offset) : triu(matrices, offset));
}

Coupling TriangleNode::coupling(int64_t /*input*/, const Shape& operand) const {
  return Coupling().align(operand, shape());
}

void TriangleNode::find_dependencies(PatternStep& step) { jvp(step); }

void CumsumNode::backward(BackwardStep& step) {
  if (!thread_state.grad_enabled)
    return step.send(0, kernels::running_sum(step.grad(), axis, true));
  step.send(0, flip(cumsum(flip(step.grad(), axis), axis), axis));
}

void CumsumNode::jvp(ForwardStep& step) { step.add(cumsum(step.tangents(0), axis + 1)); }

Coupling CumsumNode::coupling(int64_t /*input*/, const Shape& operand) const {
  return Coupling::along(axis, operand, operand);
}

void CumsumNode::find_dependencies(PatternStep& step) { unite_with_earlier(step, shape(), axis); }

Coupling CumprodNode::coupling(int64_t /*input*/, const Shape& operand) const {
  return Coupling::along(axis, operand, operand);
}

void CumprodNode::find_dependencies(PatternStep& step) { unite_with_earlier(step, shape(), axis); }

}  // namespace tapegrad
