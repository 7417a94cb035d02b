#include <tapegrad/creation.h>

#include <cstdint>
#include <cstdlib>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/tensor_impl.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad {
namespace {

// Leaves room to turn any offset into bytes.
constexpr int64_t kMaxSpan = INT64_MAX / 32;

Layout checked_layout(const Shape& shape, const Strides& strides) {
  const bool is_empty = shape.numel() == 0;
  if (!strides.empty() && strides.ndim() != shape.ndim()) {
    fail<ShapeError>("got strides ", strides, " for shape ", shape, "; give one for each axis");
  }
  if (strides.empty() || is_empty) return contiguous_layout(shape);
  int64_t room = kMaxSpan;
  for (int64_t axis = 0; axis < shape.ndim(); ++axis) {
    const int64_t steps = shape[axis] - 1;
    const int64_t limit = steps > 0 ? room / steps : kMaxSpan;
    if (strides[axis] > limit || strides[axis] < -limit) {
      fail<ShapeError>("strides ", strides, " overflow for shape ", shape,
                       "; they count elements, and may span at most ", kMaxSpan);
    }
    room -= steps * std::abs(strides[axis]);
  }
  return {shape, strides};
}

Tensor borrow(void* data, const Shape& shape, DType dtype, const BlobOptions& options,
              bool read_only) {
  const OpScope scope("from_blob");
  check_valid(dtype);
  Layout layout = checked_layout(shape, options.strides);
  const auto address = reinterpret_cast<uintptr_t>(data);
  size_t before = 0;
  size_t bytes = 0;
  if (shape.numel() > 0) {
    if (data == nullptr) fail<ValueError>("data is null; shape ", shape, " needs memory");
    const OffsetRange offsets = offset_range(layout);
    layout.offset = -offsets.lowest;
    before = static_cast<size_t>(layout.offset * element_size(dtype));
    bytes = static_cast<size_t>((offsets.highest + 1 - offsets.lowest) * element_size(dtype));
    if (before >= address || bytes > UINTPTR_MAX - (address - before)) {
      fail<ShapeError>("shape ", shape, " with strides ", layout.strides,
                       " overflows the address space; check both against the buffer");
    }
  }
  const int64_t alignment = element_size(real_dtype(dtype));
  if (address % static_cast<uintptr_t>(alignment) != 0) {
    fail<ValueError>("data is misaligned; ", dtype, " needs an address that is a multiple of ",
                     alignment);
  }

  std::function<void()> bound_deleter;
  if (options.deleter) bound_deleter = [deleter = options.deleter, data] { deleter(data); };
  Tensor out = wrap_storage(Storage::borrow(static_cast<std::byte*>(data) - before, bytes, {}),
                            std::move(layout), dtype);
  // Only now that nothing can throw does the tensor take the memory over.
  ExternalMemory& external = *impl(out).storage->external;
  external.deleter.swap(bound_deleter);
  external.read_only = read_only;
  return out;
}

}  // namespace

Tensor from_blob(void* data, const Shape& shape, DType dtype, const BlobOptions& options) {
  return borrow(data, shape, dtype, options, options.read_only);
}

Tensor from_blob(const void* data, const Shape& shape, DType dtype, const BlobOptions& options) {
  return borrow(const_cast<void*>(data), shape, dtype, options, true);
}

}  // namespace tapegrad
