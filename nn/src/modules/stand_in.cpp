#include "nn/src/modules/stand_in.h"

#include <tapegrad/maths.h>

#include <utility>

#include "tensor/src/core/tensor_impl.h"

namespace tapegrad {

Tensor make_stand_in(const Tensor& original, const Tensor& values, DType dtype) {
  const Layout& layout = layout_of(original);
  if (original.numel() == 0) return copy_(allocate(layout.shape, dtype), values);
  const Tensor room = allocate({offset_range(layout).highest + 1}, dtype);
  return copy_(alias(room, layout), values);
}

void trade_contents(const Tensor& original, const Tensor& stand_in) noexcept {
  TensorImpl& a = impl(original);
  TensorImpl& b = impl(stand_in);
  std::swap(a.dtype, b.dtype);
  std::swap(a.data, b.data);
  std::swap(a.layout, b.layout);
  std::swap(a.storage, b.storage);
  std::swap(a.base, b.base);
  std::swap(a.route, b.route);
  std::swap(a.history, b.history);
}

}  // namespace tapegrad
