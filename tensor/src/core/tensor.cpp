#include <tapegrad/tensor.h>

#include <cstdint>
#include <utility>

#include "tensor/src/core/addresses.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw_access.h"
#include "tensor/src/core/tensor_impl.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

void free_tensor(TensorImpl* tensor) noexcept {
  if (tensor->history.node != nullptr || tensor->history.slot != nullptr) release(tensor->history);
  delete tensor;
}

}  // namespace

void detail::destroy(TensorHeader* header) noexcept {
  auto* tensor = static_cast<TensorImpl*>(header);
  const bool borrows = tensor->storage && tensor->storage->external != nullptr;
  if (tensor->history.slot == nullptr && !borrows) return free_tensor(tensor);

  // A stored gradient or a buffer's owner may hold another such tensor, and so on without end.
  // Those released meanwhile are queued, linked through their `data`.
  static constinit thread_local TensorImpl* waiting = nullptr;
  static constinit thread_local bool destroying = false;
  tensor->data = reinterpret_cast<std::byte*>(std::exchange(waiting, tensor));
  if (destroying) return;
  destroying = true;
  while (waiting != nullptr) {
    free_tensor(std::exchange(waiting, reinterpret_cast<TensorImpl*>(waiting->data)));
  }
  destroying = false;
}

void detail::fail_undefined() {
  fail<ValueError>(
      "got an undefined tensor; assign it a value first (grad() is undefined before backward and "
      "after zero_grad)");
}

Tensor allocate(const Shape& shape, DType dtype) {
  if (!is_valid(dtype)) check_valid(dtype);
  const int64_t numel = shape.numel();
  auto* tensor = new TensorImpl;
  Tensor result = detail::TensorAccess::adopt(tensor);
  tensor->dtype = dtype;
  tensor->numel = numel;
  tensor->layout.shape = shape;
  tensor->layout.strides = contiguous_strides(shape);
  tensor->storage = Storage::allocate(static_cast<size_t>(numel * element_size(dtype)));
  tensor->data = tensor->storage->data;
  return result;
}

Tensor wrap_storage(Ref<Storage> storage, Layout layout, DType dtype) {
  const int64_t numel = layout.shape.numel();
  // An empty view may have been sliced from past the end of its buffer.
  if (numel == 0) layout.offset = 0;
  assert(numel == 0 || lies_within(layout, storage->bytes / element_size(dtype)));
  auto* tensor = new TensorImpl;
  tensor->dtype = dtype;
  tensor->contiguous = is_contiguous(layout);
  tensor->numel = numel;
  tensor->data = storage->data + layout.offset * element_size(dtype);
  tensor->layout = std::move(layout);
  tensor->storage = std::move(storage);
  return detail::TensorAccess::adopt(tensor);
}

Tensor alias(const Tensor& x, Layout layout) {
  return wrap_storage(impl(x).storage, std::move(layout), x.dtype());
}

bool is_storage_shared(const Tensor& x) { return impl(x).storage->refs.count() > 1; }

AddressRange addresses_of(const Tensor& x) {
  const OffsetRange offsets = offset_range(layout_of(x));
  const auto address = [&](int64_t offset) {
    return reinterpret_cast<uintptr_t>(impl(x).storage->data + offset * element_size(x.dtype()));
  };
  return {address(offsets.lowest), address(offsets.highest + 1)};
}

bool may_share_memory(const Tensor& a, const Tensor& b) {
  const Storage& first = *impl(a).storage;
  const Storage& second = *impl(b).storage;
  if (&first != &second && first.external == nullptr && second.external == nullptr) return false;
  if (a.numel() == 0 || b.numel() == 0) return false;
  const AddressRange left = addresses_of(a);
  const AddressRange right = addresses_of(b);
  return left.begin < right.end && right.begin < left.end;
}

void check_writable(const Tensor& x) {
  if (impl(x).storage->read_only()) {
    fail<ValueError>("the destination borrows read-only memory; write to a clone() of it");
  }
  if (!x.is_contiguous() && overlaps_itself(layout_of(x))) {
    fail<ValueError>("the destination, of shape ", x.shape(), " and strides ", x.strides(),
                     ", overlaps itself, as a broadcast view does; write to a clone() of it");
  }
}

bool Tensor::is_read_only() const { return impl(*this).storage->read_only(); }

int64_t Tensor::version() const { return impl(*this).storage->version; }

void Tensor::read_item(void* value, DType as) const {
  const Tensor instead = note_unrecorded_read("item", *this);
  const OpScope scope("item", {*this});
  if (numel() != 1) {
    fail<ShapeError>("needs one element, got shape ", shape(), "; reduce it, or use to_vector");
  }
  detail::cast_element(bytes_of(instead.defined() ? instead : *this), dtype(), value, as);
}

size_t Tensor::readable_count() const {
  const OpScope scope("to_vector", {*this});
  return static_cast<size_t>(numel());
}

void Tensor::read_all(void* values, DType as) const {
  const Tensor instead = note_unrecorded_read("to_vector", *this);
  if (numel() == 0) return;
  const auto bytes = static_cast<size_t>(numel() * element_size(as));
  Ref<Storage> buffer = Storage::borrow(static_cast<std::byte*>(values), bytes, {});
  kernels::copy(wrap_storage(std::move(buffer), contiguous_layout(shape()), as),
                instead.defined() ? instead : *this);
}

void Tensor::check_not_read_only() const {
  if (is_read_only()) throw ValueError("data: the tensor is read-only; use data<const T>()");
  if (thread_state.op == nullptr) ++raw_access_count;
}

void Tensor::fail_element_type(DType asked) const {
  throw DTypeError(join("data: asked for ", asked, " elements of a ", dtype(),
                        " tensor; convert it with to(), or use to_vector"));
}

}  // namespace tapegrad
