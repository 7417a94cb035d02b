#include "ops/src/maths/kernels/blocks.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <cstdlib>

#include "tensor/src/loops/copy_loops.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

// A multiple of every vector's lanes.
constexpr int64_t kWholeVectors = 16;

// Rough nanoseconds: to call a loop, to end it with part of a vector, and to copy a row.
constexpr int64_t kCallCost = 5;
constexpr int64_t kTailCost = 8;
constexpr int64_t kRowCopyCost = 3;
constexpr int64_t kBytesCopiedPerNanosecond = 64;

/// `wanted`, or if that is part of an axis, the most that fills whole vectors.
int64_t extent_within(int64_t size, int64_t wanted) {
  if (size <= wanted) return size;
  return wanted < kWholeVectors ? wanted : wanted & -kWholeVectors;
}

}  // namespace

Blocks::Blocks(const Shape& shape, std::span<const detail::TensorHeader* const> arrays,
               int64_t capacity, size_t calls)
    : arrays_(arrays) {
  assert(arrays.size() <= kMaxArrays && shape.numel() > 0);
  for (int64_t back = 1; back <= shape.ndim(); ++back) {
    const int64_t size = shape.end()[-back];
    if (size == 1) continue;
    Axis& axis = *(axes_[rank_] = &storage_[rank_]);
    ++rank_;
    axis.size = size;
    axis.extent = 1;
    for (size_t array = 0; array < arrays.size(); ++array) {
      const Layout& layout = arrays[array]->layout;
      const bool moves = back <= layout.shape.ndim() && layout.shape.end()[-back] != 1;
      axis.step[array] = moves ? layout.strides.end()[-back] * bytes(array) : 0;
    }
  }
  if (rank_ > 1) sort_and_merge_axes();
  if (rank_ > 0) {
    Axis& row = *axes_[0];
    const bool is_transposed = move_transposed_axis_inwards();
    prefetches_patches_ = is_transposed && shape.numel() >= kUncachedElements;
    int64_t rows = 1;
    if (is_transposed) {
      // A patch spans about a cache line of the transposed array. More would shorten its rows.
      rows = 16;
      for (size_t array = 0; array < arrays.size() && capacity >= 1024; ++array) {
        if (bytes(array) < 4 && std::abs(axes_[1]->step[array]) == bytes(array)) rows = 32;
      }
      rows = std::min(rows, axes_[1]->size);
    }
    largest_ = row.extent = extent_within(row.size, capacity / rows);
    if (row.extent == row.size) {
      add_rows(capacity, calls, is_transposed);
    } else if (is_transposed) {
      largest_ *= axes_[1]->extent = rows;
    }
  }
  for (int axis = 0; axis < rank_; ++axis) {
    if (const Axis& cut = *axes_[axis]; cut.extent < cut.size)
      count_ *= ceil_div(cut.size, cut.extent);
  }
  direct_ = direct_arrays();
}

void Blocks::sort_and_merge_axes() {
  const auto distance = [&](int axis) {
    const int64_t step = arrays_.empty() ? 0 : axes_[axis]->step[0];
    return step == 0 ? INT64_MAX : std::abs(step);
  };
  for (int axis = 1; axis < rank_; ++axis) {
    for (int at = axis; at > 0 && distance(at) < distance(at - 1); --at) {
      std::swap(axes_[at], axes_[at - 1]);
    }
  }
  int merged = 1;
  for (int next = 1; next < rank_; ++next) {
    Axis& inner = *axes_[merged - 1];
    bool continues = true;
    for (size_t array = 0; array < arrays_.size(); ++array) {
      continues = continues && axes_[next]->step[array] == inner.step[array] * inner.size;
    }
    if (continues) {
      inner.size *= axes_[next]->size;
    } else {
      axes_[merged++] = axes_[next];
    }
  }
  rank_ = merged;
}

/// If an array's neighbours lie along an outer axis, makes that the second.
bool Blocks::move_transposed_axis_inwards() {
  for (size_t array = 0; array < arrays_.size(); ++array) {
    if (std::abs(axes_[0]->step[array]) <= bytes(array)) continue;
    for (int axis = 1; axis < rank_; ++axis) {
      if (std::abs(axes_[axis]->step[array]) != bytes(array)) continue;
      std::rotate(axes_ + 1, axes_ + axis, axes_ + axis + 1);
      return true;
    }
  }
  return false;
}

uint64_t Blocks::direct_arrays() const {
  uint64_t direct = 0;
  for (size_t array = 0; array < arrays_.size(); ++array) {
    bool is_packed = true;
    int64_t step = bytes(array);
    for (int axis = 0; axis < rank_ && axes_[axis]->extent > 1; ++axis) {
      const bool follows_whole_rows = axis == 0 || axes_[axis - 1]->extent == axes_[axis - 1]->size;
      is_packed = is_packed && follows_whole_rows && axes_[axis]->step[array] == step;
      step *= axes_[axis]->size;
    }
    direct |= uint64_t{is_packed} << array;
  }
  return direct;
}

/// Takes in outer axes, for as long as the calls that this saves cost more than the copies it
/// needs.
void Blocks::add_rows(int64_t capacity, size_t calls, bool at_any_cost) {
  for (int outer = 1; outer < rank_ && 2 * largest_ <= capacity; ++outer) {
    Axis& axis = *axes_[outer];
    const uint64_t was_direct = direct_arrays();
    axis.extent = extent_within(axis.size, capacity / largest_);
    const uint64_t now_copied = was_direct & ~direct_arrays();
    int64_t cost = 0;
    for (size_t array = 0; array < arrays_.size(); ++array) {
      // A row that is repeated is copied once for many blocks.
      const bool is_reused = axis.step[array] == 0 && axis.size >= 4 * axis.extent;
      if ((now_copied >> array & 1) == 0 || is_reused) continue;
      cost += kRowCopyCost + largest_ * bytes(array) / kBytesCopiedPerNanosecond;
    }
    const int64_t call = kCallCost + (largest_ % kWholeVectors != 0 ? kTailCost : 0);
    const auto saving = static_cast<int64_t>(calls) * call + std::ssize(arrays_) + kCallCost;
    if (cost > saving && !(at_any_cost && outer == 1)) axis.extent = 1;
    largest_ *= axis.extent;
    if (axis.extent < axis.size) return;
  }
}

void Blocks::set_extents(Box& box) const {
  box.size = 1;
  for (int axis = 0; axis < rank_; ++axis) {
    box.extent[axis] = std::min(axes_[axis]->extent, axes_[axis]->size - box.start[axis]);
    box.size *= box.extent[axis];
  }
}

void Blocks::seek(Box& box, int64_t block) const {
  box.extent[0] = 1;
  for (int axis = 0; axis < rank_; ++axis) {
    box.start[axis] = 0;
    if (block == 0) continue;
    const int64_t along = ceil_div(axes_[axis]->size, axes_[axis]->extent);
    box.start[axis] = block % along * axes_[axis]->extent;
    block /= along;
  }
  set_extents(box);
}

void Blocks::advance(Box& box) const {
  for (int axis = 0; axis < rank_; ++axis) {
    box.start[axis] += axes_[axis]->extent;
    if (box.start[axis] < axes_[axis]->size) break;
    box.start[axis] = 0;
  }
  set_extents(box);
}

void Blocks::copy(Way way, size_t array, const Box& box, std::byte* buffer) const {
  // The box's own axes, merged where this array allows, with strides in elements.
  struct Side {
    int64_t extent, in_array, in_buffer;
  } sides[kMaxRank];
  const int64_t width = bytes(array);
  const int shift = std::countr_zero(static_cast<uint64_t>(width));
  int rank = 0;
  int64_t packed = 1;
  for (int axis = 0; axis < rank_; packed *= box.extent[axis++]) {
    const int64_t stride = axes_[axis]->step[array] >> shift;
    if (box.extent[axis] == 1) continue;
    if (rank > 0 && stride == sides[rank - 1].in_array * sides[rank - 1].extent) {
      sides[rank - 1].extent *= box.extent[axis];
    } else {
      sides[rank++] = {box.extent[axis], stride, packed};
    }
  }
  for (; rank < 2; ++rank) sides[rank] = {1, 1, 1};
  // The copy loop takes two axes. Fewer calls are left if the second is the longest.
  for (int axis = 2; axis < rank; ++axis) {
    if (sides[axis].extent > 2 * sides[1].extent) std::swap(sides[1], sides[axis]);
  }

  const CopyLoop loop = copy_loop_for(arrays_[array]->dtype);
  const int mine = way == Way::Gather ? 1 : 0;
  Tile tile = {{}, {}, {}, sides[0].extent, sides[1].extent};
  tile.step[mine] = sides[0].in_array, tile.step[1 - mine] = sides[0].in_buffer;
  tile.row_step[mine] = sides[1].in_array, tile.row_step[1 - mine] = sides[1].in_buffer;
  const auto copy_sheets = [&](const auto& self, int axis, std::byte* at, std::byte* kept) -> void {
    if (axis < 2) {
      tile.data[mine] = at, tile.data[1 - mine] = kept;
      if (way == Way::Scatter && prefetches_patches_) prefetch_tile(tile, mine, width);
      return loop(tile);
    }
    const Side& side = sides[axis];
    for (int64_t i = 0; i < side.extent; ++i) {
      self(self, axis - 1, at + i * side.in_array * width, kept + i * side.in_buffer * width);
    }
  };
  copy_sheets(copy_sheets, rank - 1, address(array, box), buffer);
}

}  // namespace tapegrad::kernels
