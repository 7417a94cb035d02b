#pragma once

#include <bit>
#include <span>

#include "tensor/src/core/raw.h"

namespace tapegrad::kernels {

/// Arrays of this many elements are unlikely to be in the second-level cache.
inline constexpr int64_t kUncachedElements = 1 << 17;

inline constexpr size_t kMaxArrays = 64;

/// Cuts tensors that broadcast to one shape into blocks of matching elements. A block is a box:
/// part of a long row, several short rows, or a squarish patch if a tensor is transposed. The cut
/// depends on the layouts alone. Never allocates.
class Blocks {
 public:
  struct Box {
    int64_t start[kMaxRank];
    int64_t extent[kMaxRank];
    int64_t size;
  };

  /// No block has more than `capacity` elements. They follow the first array's order in memory.
  /// `calls` is the number of loops that each will go through, which says what a short one costs.
  Blocks(const Shape& shape, std::span<const detail::TensorHeader* const> arrays, int64_t capacity,
         size_t calls);
  Blocks(const Blocks&) = delete;
  Blocks& operator=(const Blocks&) = delete;

  int64_t count() const { return count_; }
  /// The elements in a whole block.
  int64_t largest() const { return largest_; }
  /// Whether each block of this array is contiguous, and so needs no buffer.
  bool is_direct(size_t array) const { return (direct_ >> array & 1) != 0; }

  void seek(Box& box, int64_t block) const;
  void advance(Box& box) const;

  /// If every array is direct and a block is one whole row: how many rows follow this one evenly,
  /// each `row_step` bytes further on. Otherwise 0.
  int64_t rows_after(const Box& box) const {
    const bool are_rows = rank_ > 1 && axes_[1]->extent == 1 && largest_ == axes_[0]->size &&
                          axes_[0]->extent >= largest_ &&
                          std::popcount(direct_) == std::ssize(arrays_);
    return are_rows ? axes_[1]->size - 1 - box.start[1] : 0;
  }
  int64_t row_step(size_t array) const { return axes_[1]->step[array]; }

  std::byte* address(size_t array, const Box& box) const {
    int64_t offset = 0;
    for (int axis = 0; axis < rank_; ++axis) offset += box.start[axis] * axes_[axis]->step[array];
    return arrays_[array]->data + offset;
  }

  enum class Way { Gather, Scatter };
  /// Copies a block from the array to a contiguous buffer, or back.
  void copy(Way way, size_t array, const Box& box, std::byte* buffer) const;

 private:
  struct Axis {
    int64_t size;
    /// That of a whole block.
    int64_t extent;
    /// Each array's stride, in bytes.
    int64_t step[kMaxArrays];
  };

  int64_t bytes(size_t array) const { return element_size(arrays_[array]->dtype); }
  void sort_and_merge_axes();
  bool move_transposed_axis_inwards();
  uint64_t direct_arrays() const;
  void add_rows(int64_t capacity, size_t calls, bool at_any_cost);
  void set_extents(Box& box) const;

  std::span<const detail::TensorHeader* const> arrays_;
  int rank_ = 0;
  int64_t count_ = 1;
  int64_t largest_ = 1;
  bool prefetches_patches_ = false;
  uint64_t direct_ = 0;
  /// Innermost first.
  Axis* axes_[kMaxRank];
  Axis storage_[kMaxRank];
};

}  // namespace tapegrad::kernels
