#pragma once

#include <tapegrad/tensor.h>

#include <cstdint>
#include <optional>

// For a language binding whose copies must share memory as the originals do.
namespace tapegrad::detail {

struct StoragePlace {
  /// Identifies the storage.
  const void* storage;
  /// For a view that is tracked exactly when its base is, that base. Otherwise undefined.
  Tensor base;
  /// Of the first element, from the start of the storage.
  int64_t offset;
  /// The tensor is the whole storage, in order.
  bool is_whole;
};

/// Nothing if x is empty, or alone on its storage.
std::optional<StoragePlace> place_in_storage(const Tensor& x);

/// A view of the contiguous `host`, from its element `offset` on. Undefined if it would not fit.
Tensor strided_view(const Tensor& host, const Shape& shape, const Strides& strides, int64_t offset);

}  // namespace tapegrad::detail
