#include "ops/src/indexing/kernels/half_sums.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "ops/src/indexing/kernels/gather_scatter.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/indexing/selection.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/copy_loops.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// Rows this long repay sorting them by destination.
constexpr int64_t kShortestGroupedRow = 32;

/// Widening an element of x and rounding it again is cheaper than sorting one, by more than this.
constexpr int64_t kSparsestSlab = 16;

/// The elements of x that are widened at a time, if the walked axes can be cut so finely.
constexpr int64_t kSlabElements = 1 << 15;

/// Gathers a block of x, adds to it in vectors, and scatters it back.
[[gnu::noinline]] void add_half_tile(const Tile& tile, const Addressing& addressing, DType half) {
  constexpr int64_t kCapacity = 1024;
  alignas(kCacheLine) std::byte sums[2 * kCapacity];
  alignas(kCacheLine) std::byte terms[2 * kCapacity];
  for_each_block(tile, kCapacity, {2, 2, addressing.position_bytes}, [&](const Tile& block) {
    const Tile buffered = with_buffer(block, kDense, sums);
    pair_tile<Bytes<2>, LoadElement>(buffered, addressing);
    copy_loop_for(half)(packing(block, kDense, terms));
    RowPairs one_row;
    one_row.row_bytes = 2 * block.rows * block.columns;
    one_row.count = 1;
    one_row.to_is_scattered = one_row.from_is_scattered = false;
    one_row.to[0] = sums;
    one_row.from[0] = terms;
    row_kernels().of_half(half).add_rows(one_row);
    pair_tile<Bytes<2>, StoreElement>(buffered, addressing);
  });
}

template <DType kHalf>
void add_tile_of(const Tile& tile, const Addressing& addressing) {
  add_half_tile(tile, addressing, kHalf);
}

/// The length of the rows of x that the positions pick; 1 if they pick single elements.
int64_t picked_row_length(const StridedLoop& loop) {
  return loop.stride(kPositions, 0) == 0 && loop.stride(kIndexed, 0) == 1 ? loop.size(0) : 1;
}

/// Sorts the rows of the values by destination, keeping their order, and sums each group.
void add_by_destination(const Tensor& x, const Offsets& offsets, const Tensor& values) {
  const StridedLoop loop = indexed_loop(x, offsets, values);
  const int64_t columns = picked_row_length(loop);
  if (columns > 1 && loop.stride(kDense, 0) != 1) {
    const Tensor spread = alias(values, broadcast(layout_of(values), offsets.layout.shape));
    return add_by_destination(x, offsets, copy_of(spread));
  }
  const int64_t count = loop.numel() / columns;
  const Tensor destinations = allocate({count}, DType::Int64);
  const Scratch<const std::byte*> rows(count);
  const bool is_wide = offsets.positions.dtype() == DType::Int64;
  auto* next_destination = elements<int64_t>(destinations);
  const std::byte** next_row = rows.data();
  loop.run([&](const Tile& tile) {
    const int64_t start = (tile.data[kIndexed] - bytes_of(x)) / 2;
    for (int64_t row = 0; row < tile.rows; ++row) {
      for (int64_t column = 0; column < tile.columns; column += columns) {
        const auto at = [&](int operand) {
          return row * tile.row_step[operand] + column * tile.step[operand];
        };
        const int64_t position = is_wide ? tile.row<int64_t>(kPositions, 0)[at(kPositions)]
                                         : tile.row<int32_t>(kPositions, 0)[at(kPositions)];
        *next_destination++ = start + at(kIndexed) + position * offsets.scale;
        *next_row++ = tile.data[kDense] + 2 * at(kDense);
      }
    }
  });

  const Distinct distinct = find_distinct(destinations);
  const int64_t groups = distinct.values.numel();
  const auto* group_of = elements<int64_t>(distinct.slots);
  const Scratch<int64_t> starts(groups + 1);
  const Scratch<const std::byte*> sorted(count);
  const Scratch<std::byte*> to(groups);
  std::fill_n(starts.data(), groups + 1, 0);
  for (int64_t i = 0; i < count; ++i) ++starts[group_of[i]];
  std::partial_sum(starts.data(), starts.data() + groups + 1, starts.data());
  for (int64_t i = count - 1; i >= 0; --i) sorted[--starts[group_of[i]]] = rows[i];
  std::transform(elements<int64_t>(distinct.values), elements<int64_t>(distinct.values) + groups,
                 to.data(), [&](int64_t offset) { return bytes_of(x) + 2 * offset; });

  // Threads divide the rows, since groups can be very unequal; each takes those that start there.
  const RowGroups all{columns, to.data(), starts.data(), sorted.data()};
  const auto add_groups = row_kernels().of_half(x.dtype()).add_groups;
  const auto group_from = [&](int64_t row) {
    return std::lower_bound(starts.data(), starts.data() + groups, row) - starts.data();
  };
  split_work(count, 3 + 0.15 * static_cast<double>(columns), [&](int64_t first, int64_t last) {
    add_groups(all, group_from(first), group_from(last));
  });
}

/// A part of a scatter, and every element of x that it could reach.
struct Slab {
  /// Like the offsets' layout, but with the range of the positions in place of the listed axes.
  Layout reach;
  Shape shape;
  int64_t first_position;
  Layout values;
};

/// Cuts the walked axes of `slab` in the order given, until each part is small.
void cut_slab(const Slab& slab, const Strides& position_strides, const int64_t* axes,
              const int64_t* axes_end, PoolVector<Slab>& parts) {
  const int64_t numel = slab.reach.shape.numel();
  if (numel <= kSlabElements || axes == axes_end) return parts.push_back(slab);
  const int64_t axis = *axes;
  const int64_t size = slab.shape[axis];
  const int64_t fewest = std::abs(slab.reach.strides[axis]) == 1 ? kShortestGroupedRow : 1;
  const int64_t step = std::max(kSlabElements / (numel / size), fewest);
  for (int64_t first = 0; first < size; first += step) {
    const int64_t length = std::min(step, size - first);
    Slab part{narrowed(slab.reach, axis, first, length), slab.shape,
              slab.first_position + first * position_strides[axis],
              narrowed(slab.values, axis, first, length)};
    part.shape[axis] = length;
    cut_slab(part, position_strides, axes + 1, axes_end, parts);
  }
}

/// Widens a slab of x at a time, adds to it in Float32, and rounds it back. `reach` has the range
/// of the positions along `picked_axis`.
void add_in_slabs(const Tensor& x, const Offsets& offsets, const Tensor& values,
                  const Layout& reach, int64_t picked_axis) {
  const Shape order = axes_by_stride(reach);
  Shape walked;
  for (const int64_t axis : order) {
    if (offsets.layout.strides[axis] != 0) walked.push_back(axis);
  }
  PoolVector<Slab> slabs;
  cut_slab({reach, offsets.layout.shape, layout_of(offsets.positions).offset,
            broadcast(layout_of(values), offsets.layout.shape)},
           offsets.position_strides, walked.begin(), walked.end(), slabs);

  // Everything is allocated before the first write.
  struct Task {
    Tensor halves;
    Tensor sums;
    Offsets offsets;
    Tensor values;
  };
  const auto count = static_cast<int64_t>(slabs.size());
  const int64_t shares = count > 1 ? std::min<int64_t>(available_threads(), count) : 1;
  int64_t room = 0;
  for (const Slab& slab : slabs) room = std::max(room, slab.reach.shape.numel());
  const Tensor space = allocate({shares, room}, DType::Float32);
  PoolVector<Task> tasks;
  tasks.reserve(slabs.size());
  for (const Slab& slab : slabs) {
    Layout packed{slab.reach.shape, slab.reach.strides, std::ssize(tasks) * shares / count * room};
    Offsets in_sums({slab.shape, offsets.layout.strides, packed.offset});
    for (int64_t stride = 1, at = order.ndim() - 1; at >= 0; stride *= packed.shape[order[at--]]) {
      packed.strides[order[at]] = stride;
      if (offsets.layout.strides[order[at]] != 0) in_sums.layout.strides[order[at]] = stride;
    }
    in_sums.positions = alias(offsets.positions, {{}, {}, slab.first_position});
    in_sums.position_strides = offsets.position_strides;
    in_sums.scale = packed.strides[picked_axis];
    tasks.push_back({alias(x, slab.reach), alias(space, std::move(packed)), std::move(in_sums),
                     alias(values, slab.values)});
  }
  split_work(shares, kSerialNanoseconds, [&](int64_t first, int64_t last) {
    for (int64_t at = ceil_div(first * count, shares); at < ceil_div(last * count, shares); ++at) {
      const Task& task = tasks[static_cast<size_t>(at)];
      copy(task.sums, task.halves);
      add_in_order(task.sums, task.offsets, task.values);
      copy(task.halves, task.sums);
    }
  });
}

int32_t highest_position(const Tensor& positions) {
  // Subtraction vectorises where a maximum does not, and few blocks hold a new highest.
  constexpr int64_t kBlock = 128;
  int32_t highest = 0;
  for (int64_t first = 0; first < positions.numel(); first += kBlock) {
    const int32_t* block = elements<int32_t>(positions) + first;
    const int64_t count = std::min(kBlock, positions.numel() - first);
    int32_t signs = 0;
    for (int64_t i = 0; i < count; ++i) signs |= highest - block[i];
    if (signs < 0) highest = *std::max_element(block, block + count);
  }
  return highest;
}

/// False, having done nothing, unless the offsets are dense among the elements that they span.
bool try_add_in_slabs(const Tensor& x, const Offsets& offsets, const Tensor& values) {
  // Int64 positions may be offsets of unevenly spaced elements, with others' memory between them.
  if (offsets.positions.dtype() != DType::Int32) return false;
  Layout reach = offsets.layout;
  int64_t picked_axis = -1;
  for (int64_t axis = 0; axis < reach.shape.ndim(); ++axis) {
    if (reach.strides[axis] == 0) reach.shape[picked_axis = axis] = 1;
  }
  if (picked_axis < 0) return false;
  reach.shape[picked_axis] = int64_t{highest_position(offsets.positions)} + 1;
  reach.strides[picked_axis] = offsets.scale;
  if (reach.shape.numel() / kSparsestSlab > offsets.layout.shape.numel()) return false;
  add_in_slabs(x, offsets, values, reach, picked_axis);
  return true;
}

}  // namespace

IndexedKernel half_adding_kernel(DType half) {
  return {half == DType::Float16 ? add_tile_of<DType::Float16> : add_tile_of<DType::BFloat16>,
          row_kernels().of_half(half).add_rows};
}

void add_halves_with_repeats(const Tensor& x, const Offsets& offsets, const Tensor& values) {
  const StridedLoop loop = indexed_loop(x, offsets, values);
  if (loop.numel() == 0) return;
  if (picked_row_length(loop) < kShortestGroupedRow && try_add_in_slabs(x, offsets, values)) return;
  add_by_destination(x, offsets, values);
}

Tensor sum_halves(std::span<const Tensor> terms) {
  constexpr int64_t kBlock = 2048;
  Tensor sum = allocate(terms[0].shape(), terms[0].dtype());
  const auto add_groups = row_kernels().of_half(sum.dtype()).add_groups;
  const int64_t starts[] = {0, std::ssize(terms) - 1};
  const double cost = 0.05 * static_cast<double>(terms.size());
  split_work(sum.numel(), cost, [&](int64_t first, int64_t last) {
    const Scratch<const std::byte*> from(starts[1]);
    for (; first < last; first += kBlock) {
      const int64_t columns = std::min(kBlock, last - first);
      std::byte* to = bytes_of(sum) + 2 * first;
      std::copy_n(bytes_of(terms[0]) + 2 * first, 2 * columns, to);
      for (int64_t i = 0; i < starts[1]; ++i) from[i] = bytes_of(terms[i + 1]) + 2 * first;
      add_groups({columns, &to, starts, from.data()}, 0, 1);
    }
  });
  return sum;
}

}  // namespace tapegrad::kernels
