#include "grad_ops/src/derivatives/sparse/pattern_step.h"

#include <tapegrad/views.h>

#include "autograd/src/gradients/gradient.h"
#include "tensor/src/core/raw.h"

namespace tapegrad {

void PatternStep::include(const Tensor& ids) {
  Tensor& united = own_.tangents;
  if (!united.defined()) return add_reshaped(ids);
  if (!try_take_ownership(united)) united = united.clone();
  unite_into(united, Offsets(contiguous_layout(ids.shape())), ids);
}

void PatternStep::include_coupled(int64_t input) {
  if (has(input)) include(coupled(take(input), node_.coupling(input, input_shape(input))));
}

Tensor PatternStep::coupled(const Tensor& ids, const Coupling& coupling) {
  Shape kept = coupling.input;
  Shape order, mixed;
  for (int64_t axis = 0; axis < kept.ndim(); ++axis) {
    (coupling.result[axis] == 1 ? mixed : order).push_back(axis);
    if (coupling.result[axis] == 1) kept[axis] = 1;
  }
  Tensor united = reshape(ids, coupling.input);
  if (!mixed.empty()) {
    const Tensor rows = transpose(united, order + mixed).contiguous();
    const auto length = static_cast<size_t>(rows.numel() / kept.numel());
    united = allocate(kept, DType::Int64);
    for (int64_t row = 0; row < united.numel(); ++row) {
      elements<int64_t>(united)[row] =
          sets_.unite({elements<int64_t>(rows) + row * length, length});
    }
  }
  return broadcast_view(united, coupling.result);
}

void PatternStep::unite_into(const Tensor& x, const Offsets& offsets, const Tensor& ids) {
  const Tensor listed = broadcast_view(ids, offsets.layout.shape).contiguous();
  const int64_t* next = elements<int64_t>(listed);
  int64_t* storage = elements<int64_t>(x) - layout_of(x).offset;
  offsets.for_each(
      [&](int64_t offset) { storage[offset] = sets_.unite(storage[offset], *next++); });
}

void Node::find_dependencies(PatternStep& step) {
  for (int64_t input = 0; input < step.inputs(); ++input) step.include_coupled(input);
}

}  // namespace tapegrad
