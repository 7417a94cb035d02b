#include "tensor/src/indexing/offsets.h"

#include <array>

#include "tensor/src/core/tensor_impl.h"

namespace tapegrad {

void Offsets::for_each_run(RunVisitor visit) const {
  const Shape& shape = layout.shape;
  if (shape.numel() == 0) return;
  const bool indexed = positions.defined();

  // A run is made of the trailing axes that merge into one stride and along which the position is
  // constant.
  int64_t outer_rank = shape.ndim();
  int64_t count = 1;
  int64_t step = 1;
  for (; outer_rank > 0; --outer_rank) {
    const int64_t axis = outer_rank - 1;
    if (shape[axis] == 1) continue;
    if (indexed && position_strides[axis] != 0) break;
    if (count == 1) step = layout.strides[axis];
    if (layout.strides[axis] != step * count) break;
    count *= shape[axis];
  }

  const auto picked = [&](int64_t at) {
    return positions.dtype() == DType::Int32 ? int64_t{elements<int32_t>(positions)[at]}
                                             : elements<int64_t>(positions)[at];
  };
  std::array<int64_t, kMaxRank> index{};
  int64_t offset = layout.offset;
  int64_t at = 0;
  for (int64_t axis = 0; axis >= 0;) {
    visit(indexed ? offset + scale * picked(at) : offset, count, step);
    for (axis = outer_rank - 1; axis >= 0; --axis) {
      const int64_t moved = index[axis] + 1 < shape[axis] ? 1 : -index[axis];
      index[axis] += moved;
      offset += moved * layout.strides[axis];
      if (indexed) at += moved * position_strides[axis];
      if (moved == 1) break;
    }
  }
}

Tensor Offsets::to_tensor() const {
  Tensor list = allocate(layout.shape, DType::Int64);
  auto* next = elements<int64_t>(list);
  for_each([&](int64_t offset) { *next++ = offset; });
  return list;
}

}  // namespace tapegrad
