#include "nn/src/modules/stand_in.h"

#include <tapegrad/maths.h>

#include "tensor/src/core/raw.h"

namespace tapegrad {

Tensor make_stand_in(const Tensor& original, const Tensor& values, DType dtype) {
  const Layout& layout = layout_of(original);
  if (original.numel() == 0) return copy_(allocate(layout.shape, dtype), values);
  const Tensor room = allocate({offset_range(layout).highest + 1}, dtype);
  return copy_(alias(room, layout), values);
}

}  // namespace tapegrad
