#include "nn/src/modules/slot_load.h"

#include <algorithm>

#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {

void for_each_block(const Shape& shape, const std::function<void(const Block&)>& visit) {
  // Stays in the second-level cache from its read to its use.
  constexpr int64_t kBlockElements = 1 << 15;
  const int64_t count = shape.numel();
  if (count <= kBlockElements) return visit({0, shape});
  int64_t cut = shape.ndim() - 1;
  int64_t inner = 1;
  while (inner * shape[cut] <= kBlockElements) inner *= shape[cut--];
  Block block = {0, filled_shape(cut, 1) + subshape(shape, cut, shape.ndim())};
  for (; block.first < count; block.first += block.shape[cut] * inner) {
    const int64_t left = shape[cut] - block.first / inner % shape[cut];
    block.shape[cut] = std::min(left, kBlockElements / inner);
    visit(block);
  }
}

Tensor block_of(const Tensor& x, const Block& block) {
  Layout layout = layout_of(x);
  if (block.first > 0) {
    const Shape index = index_at(block.first, x.shape());
    for (int64_t axis = 0; axis < x.ndim(); ++axis) {
      layout.offset += index[axis] * layout.strides[axis];
    }
  }
  layout.shape = block.shape;
  return alias(x, layout);
}

void copy_in_blocks(const Tensor& to, const StateEntry& from) {
  BlockReader reader(from);
  for_each_block(to.shape(), [&](const Block& block) {
    kernels::copy(block_of(to, block), reader.read(block));
  });
}

}  // namespace tapegrad
