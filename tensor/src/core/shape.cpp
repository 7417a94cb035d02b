#include <tapegrad/shape.h>

#include <algorithm>

#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/memory/allocator.h"

namespace tapegrad {
namespace {

constexpr size_t kSpilledBytes = kMaxRank * sizeof(int64_t);

// Leaves room to turn any element count or offset into bytes.
constexpr int64_t kMaxElements = INT64_MAX / 32;

int64_t* spill(const int64_t* items, int64_t count) {
  auto* heap = static_cast<int64_t*>(allocate_bytes(kSpilledBytes));
  std::copy_n(items, count, heap);
  return heap;
}

}  // namespace

int64_t Shape::numel() const {
  // The other sizes of an empty shape must not overflow either, or its strides would.
  int64_t product = 1;
  bool has_zero = false;
  for (const int64_t size : *this) {
    if (size < 0) fail<ShapeError>("shape ", *this, " has a negative size; use 0 or more");
    if (size == 0) {
      has_zero = true;
    } else if (__builtin_mul_overflow(product, size, &product) || product > kMaxElements) {
      fail<ShapeError>("shape ", *this, " overflows; the limit is ", kMaxElements, " elements");
    }
  }
  return has_zero ? 0 : product;
}

int64_t Shape::wrapped(int64_t axis) const {
  if (axis < -size_ || axis >= size_) {
    fail<ShapeError>("axis ", axis, " is outside [", -size_, ", ", size_, ") for shape ", *this);
  }
  return axis + size_;
}

void Shape::push_spilled(int64_t size) {
  if (size_ == kMaxRank) {
    fail<ShapeError>("a shape would have more than ", kMaxRank, " axes, the limit; merge some");
  }
  if (!spilled()) items_.heap = spill(items_.local, size_);
  items_.heap[size_++] = size;
}

void Shape::copy_spilled() { items_.heap = spill(items_.heap, size_); }

// NOLINTNEXTLINE(readability-make-member-function-const): it frees what the object owns.
void Shape::free_spilled() noexcept { free_bytes(items_.heap, kSpilledBytes); }

}  // namespace tapegrad
