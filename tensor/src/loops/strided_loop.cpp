#include "tensor/src/loops/strided_loop.h"

#include <algorithm>
#include <cassert>
#include <cstdlib>

#include "tensor/src/threads/parallel.h"

namespace tapegrad {
namespace {

// Threads take whole runs of this many elements, so they seldom write to one cache line.
constexpr int64_t kRun = 64;

constexpr int64_t kTinyTile = 32;

// When an operand is read transposed, blocks of this shape keep its lines in the cache.
constexpr int64_t kBlockRows = 64;
constexpr int64_t kBlockColumns = 16;

}  // namespace

StridedLoop::StridedLoop(const Shape& shape, std::initializer_list<LoopOperand> operands)
    : operands_(static_cast<int>(operands.size())) {
  assert(operands_ <= kMaxOperands);
  for (int operand = 0; operand < operands_; ++operand) {
    data_[operand] = operands.begin()[operand].data;
    element_bytes_[operand] = operands.begin()[operand].element_bytes;
  }
  for (int64_t back = 1; back <= shape.ndim(); ++back) {
    const int64_t size = shape.end()[-back];
    if (size == 1) continue;
    numel_ *= size;
    Axis& axis = axes_[rank_++] = {size, {}};
    for (int operand = 0; operand < operands_; ++operand) {
      const LoopOperand& array = operands.begin()[operand];
      if (back <= array.shape->ndim() && array.shape->end()[-back] != 1) {
        assert(array.shape->end()[-back] == size);
        axis.stride[operand] = array.strides->end()[-back];
      }
    }
  }
  merge_axes();
}

void StridedLoop::merge_axes() {
  int merged = std::min(rank_, 1);
  for (int next = 1; next < rank_; ++next) {
    Axis& inner = axes_[merged - 1];
    bool continues = true;
    for (int operand = 0; operand < operands_; ++operand) {
      continues = continues && axes_[next].stride[operand] == inner.stride[operand] * inner.size;
    }
    if (continues || axes_[next].size == 1) {
      inner.size *= axes_[next].size;
    } else {
      axes_[merged++] = axes_[next];
    }
  }
  for (rank_ = merged; rank_ < 2; ++rank_) axes_[rank_] = {1, {}};
}

/// By the written operand's strides.
void StridedLoop::sort_axes() {
  for (int axis = 1; axis < rank_; ++axis) {
    for (int at = axis; at > 0 && std::abs(stride(0, at)) < std::abs(stride(0, at - 1)); --at) {
      std::swap(axes_[at], axes_[at - 1]);
    }
  }
  merge_axes();
}

/// If the operand is contiguous along an outer axis, makes that the rows of the tiles.
bool StridedLoop::pair_with_contiguous_axis(int operand) {
  for (int axis = 1; axis < rank_; ++axis) {
    if (std::abs(stride(operand, axis)) != 1) continue;
    std::rotate(axes_ + 1, axes_ + axis, axes_ + axis + 1);
    return true;
  }
  return false;
}

/// True if an operand is read transposed, so that the loop should be blocked.
bool StridedLoop::reorder_for_cache() {
  if (axes_[1].size == 1) return false;
  sort_axes();
  for (int operand = 1; operand < operands_; ++operand) {
    if (std::abs(stride(operand, 0)) >= kBlockColumns && pair_with_contiguous_axis(operand)) {
      return true;
    }
  }
  return false;
}

void StridedLoop::run_range(int64_t begin, int64_t end, TileKernel kernel) const {
  if (begin >= end) return;
  Tile tile{};
  for (int operand = 0; operand < operands_; ++operand) {
    tile.data[operand] = data_[operand];
    tile.step[operand] = stride(operand, 0);
    tile.row_step[operand] = stride(operand, 1);
  }
  int64_t at[kMaxRank];
  const auto move = [&](int axis, int64_t steps) {
    at[axis] += steps;
    for (int operand = 0; operand < operands_; ++operand) {
      tile.data[operand] += steps * stride(operand, axis) * element_bytes_[operand];
    }
  };
  int64_t rest = begin;
  for (int axis = 0; axis < rank_; ++axis) {
    at[axis] = 0;
    if (rest == 0) continue;
    move(axis, rest % size(axis));
    rest /= size(axis);
  }
  const int64_t width = size(0);
  for (int64_t left = end - begin;;) {
    tile.columns = std::min(width - at[0], left);
    tile.rows = tile.columns < width ? 1 : size(1) - at[1];
    if (tile.rows * tile.columns > left) tile.rows = left / width;
    kernel(tile);
    left -= tile.rows * tile.columns;
    if (left == 0) return;
    if (at[0] != 0) move(0, -at[0]);
    int axis = 1;
    int64_t steps = tile.rows;
    for (; at[axis] + steps == size(axis); ++axis, steps = 1) {
      if (at[axis] != 0) move(axis, -at[axis]);
    }
    move(axis, steps);
  }
}

void StridedLoop::run_parallel(double nanoseconds_each, TileKernel kernel) {
  if (numel_ <= kRun) return run(kernel);
  const bool in_blocks = reorder_for_cache();
  const auto blockwise = [&](const Tile& tile) {
    Tile block = tile;
    for (int64_t row = 0; row < tile.rows; row += kBlockRows) {
      block.rows = std::min(kBlockRows, tile.rows - row);
      for (int64_t column = 0; column < tile.columns; column += kBlockColumns) {
        block.columns = std::min(kBlockColumns, tile.columns - column);
        for (int operand = 0; operand < operands_; ++operand) {
          const int64_t offset = row * tile.row_step[operand] + column * tile.step[operand];
          block.data[operand] = tile.data[operand] + offset * element_bytes_[operand];
        }
        kernel(block);
      }
    }
  };
  split_work(ceil_div(numel_, kRun), nanoseconds_each * kRun, [&](int64_t first, int64_t last) {
    run_range(first * kRun, std::min(last * kRun, numel_), in_blocks ? blockwise : kernel);
  });
}

void StridedLoop::run_in_whole_tiles(double nanoseconds_each, TileKernel kernel) {
  if (numel_ <= kRun) return run(kernel);
  for (int axis = 0; axis < rank_; ++axis) {
    if (stride(0, axis) < 0) reverse(axis);
  }
  if (size(1) > 1) sort_axes();
  if (std::abs(stride(1, 0)) > 1) pair_with_contiguous_axis(1);
  const auto longest_axis = [&] {
    const auto is_shorter = [](const Axis& a, const Axis& b) { return a.size < b.size; };
    return static_cast<int>(std::max_element(axes_, axes_ + rank_, is_shorter) - axes_);
  };
  // A tiny tile would cost more to call than to do, so it takes the longest axis for its rows. That
  // is walked once for each former row, and so in bands that stay in the cache.
  const bool in_bands = size(0) * size(1) < kTinyTile && longest_axis() > 1;
  if (in_bands) std::swap(axes_[1], axes_[longest_axis()]);
  const double total = nanoseconds_each * static_cast<double>(numel_);
  if (!in_bands && total < kSerialNanoseconds) return run(kernel);

  // Threads divide the outermost axis that gives each of them a few pieces.
  const auto piece_of = [&](int axis) { return axis > 1 ? 1 : in_bands ? 4 * kRun : kRun; };
  const int64_t enough = 4 * int64_t{available_threads()};
  int axis = in_bands ? 1 : rank_ - 1;
  while (axis >= 0 && !in_bands && size(axis) < enough * piece_of(axis)) --axis;
  if (axis < 0) axis = longest_axis();
  const int64_t piece = piece_of(axis);
  const int64_t pieces = ceil_div(size(axis), piece);
  split_work(pieces, total / static_cast<double>(pieces), [&](int64_t first, int64_t last) {
    for (int64_t next = first; next < last; first = next) {
      next = in_bands ? first + 1 : last;
      narrowed(axis, first * piece, std::min(next * piece, size(axis))).run(kernel);
    }
  });
}

void StridedLoop::move_start(int axis, int64_t steps) {
  for (int operand = 0; operand < operands_; ++operand) {
    data_[operand] += steps * stride(operand, axis) * element_bytes_[operand];
  }
}

StridedLoop StridedLoop::narrowed(int axis, int64_t begin, int64_t end) const {
  StridedLoop part = *this;
  part.move_start(axis, begin);
  part.numel_ = numel_ / size(axis) * (end - begin);
  part.axes_[axis].size = end - begin;
  return part;
}

void StridedLoop::reverse(int axis) {
  if (numel_ == 0) return;
  move_start(axis, size(axis) - 1);
  for (int64_t& step : axes_[axis].stride) step = -step;
}

void for_each_tile(std::initializer_list<LoopOperand> operands, double nanoseconds_each,
                   TileKernel kernel) {
  StridedLoop(*operands.begin()->shape, operands).run_parallel(nanoseconds_each, kernel);
}

}  // namespace tapegrad
