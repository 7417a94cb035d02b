#include "nn/src/modules/cast_with_layout.h"

#include <tapegrad/maths.h>

#include "tensor/src/core/raw.h"

namespace tapegrad {

Tensor cast_with_layout(const Tensor& original, const Tensor& values, DType dtype) {
  const Layout& layout = layout_of(original);
  if (original.numel() == 0) return copy_(allocate(layout.shape, dtype), values);
  const Tensor storage = allocate({offset_range(layout).highest + 1}, dtype);
  return copy_(alias(storage, layout), values);
}

}  // namespace tapegrad
