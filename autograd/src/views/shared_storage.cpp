#include <tapegrad/detail/shared_storage.h>

#include "autograd/src/views/view.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad::detail {

std::optional<StoragePlace> place_in_storage(const Tensor& x) {
  if (x.numel() == 0 || !is_storage_shared(x)) return std::nullopt;
  const TensorImpl& inside = impl(x);
  const bool follows_base = inside.base.defined() && inside.base.dtype() == x.dtype() &&
                            inside.history.state != History::State::DetachedView;
  const auto bytes = static_cast<size_t>(x.numel() * element_size(x.dtype()));
  return StoragePlace{&*inside.storage, follows_base ? inside.base : Tensor(), inside.layout.offset,
                      x.is_contiguous() && bytes == inside.storage->bytes};
}

Tensor strided_view(const Tensor& host, const Shape& shape, const Strides& strides,
                    int64_t offset) {
  const OpScope scope("view");
  const bool fits = host.is_contiguous() && shape.ndim() == strides.ndim() && shape.numel() > 0 &&
                    lies_within({shape, strides, offset}, static_cast<size_t>(host.numel()));
  if (!fits) return {};
  return make_view(host, [&](const Layout& whole) -> std::optional<Layout> {
    if (!is_contiguous(whole)) return std::nullopt;
    return Layout{shape, strides, whole.offset + offset};
  });
}

}  // namespace tapegrad::detail
