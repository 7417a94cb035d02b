#pragma once

#include <algorithm>
#include <cstdint>

#include "tensor/src/core/tensor_impl.h"

namespace tapegrad {

/// A layout and dtype in 16 bytes, to keep the tape small. Contiguous layouts of up to two axes
/// fit inline; others go to the pool.
class PackedLayout {
 public:
  PackedLayout() = default;
  PackedLayout(const PackedLayout&) = delete;
  PackedLayout& operator=(const PackedLayout&) = delete;
  ~PackedLayout() { clear(); }

  void set(const Tensor& x) {
    const Layout& layout = layout_of(x);
    if (!x.is_contiguous() || !set_inline(layout.shape, layout.offset)) set_spilled(layout);
    dtype_ = x.dtype();
  }

  void set(const Shape& shape, DType dtype) {
    if (!set_inline(shape, 0)) set_spilled(contiguous_layout(shape));
    dtype_ = dtype;
  }

  void clear() noexcept {
    if (rank_ == kSpilled) delete spilled_;
    rank_ = 0;
  }

  DType dtype() const { return dtype_; }
  void set_dtype(DType dtype) { dtype_ = dtype; }
  Shape shape() const {
    return rank_ == kSpilled ? spilled_->shape : Shape(sizes_, sizes_ + rank_);
  }

  Layout layout() const {
    if (rank_ == kSpilled) return *spilled_;
    Layout layout{shape(), {}, offset_};
    if (rank_ == 2) layout.strides.push_back(sizes_[1]);
    if (rank_ >= 1) layout.strides.push_back(1);
    return layout;
  }

 private:
  static constexpr uint8_t kSpilled = UINT8_MAX;
  struct Spilled : Layout, Pooled {};

  bool set_inline(const Shape& shape, int64_t offset) {
    int64_t largest = offset;
    for (const int64_t size : shape) largest = std::max(largest, size);
    if (shape.ndim() > 2 || largest > UINT32_MAX) return false;
    clear();
    for (const int64_t size : shape) sizes_[rank_++] = static_cast<uint32_t>(size);
    offset_ = static_cast<uint32_t>(offset);
    return true;
  }

  void set_spilled(const Layout& layout) {
    clear();
    spilled_ = new Spilled{layout, {}};
    rank_ = kSpilled;
  }

  union {
    uint32_t sizes_[2] = {};
    Spilled* spilled_;
  };
  uint32_t offset_ = 0;
  uint8_t rank_ = 0;
  DType dtype_ = DType::Float32;
};

}  // namespace tapegrad
