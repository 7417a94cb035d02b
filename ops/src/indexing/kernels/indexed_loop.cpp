#include "ops/src/indexing/kernels/indexed_loop.h"

#include <bit>
#include <cassert>
#include <cstdlib>

#include "tensor/src/loops/copy_loops.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

// Rough costs, which only decide whether and how to use threads.
constexpr double kNanosecondsPerByte = 0.06;
constexpr double kNanosecondsPerPosition = 1;

// Threads that divide a row take at least this much of it.
constexpr int64_t kColumnBlockBytes = 1024;

/// Elements at different points of a walked axis never share an offset.
bool is_walked(const StridedLoop& loop, int axis) { return loop.stride(kIndexed, axis) != 0; }

/// Runs an IndexedKernel on tiles of one loop.
struct TileRunner {
  const IndexedKernel& kernel;
  Addressing addressing;
  int64_t element_bytes;
  DType dtype;
  DType dense_dtype;

  void operator()(const Tile& tile) const {
    if (kernel.check != nullptr) return check_and_run(tile);
    constexpr int64_t kShortestBufferedRow = 8;
    const bool needs_buffer = dense_dtype != dtype ||
                              (has_rows(tile) && tile.step[kDense] != 1 &&
                               kernel.written == kIndexed && tile.columns >= kShortestBufferedRow);
    needs_buffer ? run_through_buffer(tile) : run_as_is(tile);
  }

  static bool has_rows(const Tile& tile) {
    return tile.step[kPositions] == 0 && tile.step[kIndexed] == 1;
  }

  [[gnu::noinline]] void run_as_is(const Tile& tile) const {
    if (!has_rows(tile) || tile.step[kDense] != 1) return run_elements(tile, addressing);
    addressing.position_bytes == 8 ? run_contiguous_rows<int64_t>(tile)
                                   : run_contiguous_rows<int32_t>(tile);
  }

  /// Short rows that share no offset are taken down their columns, a band at a time.
  [[gnu::noinline]] void run_elements(const Tile& tile, const Addressing& own) const {
    constexpr int64_t kShortestRow = 8;
    constexpr int64_t kBand = 256;
    if (tile.columns >= kShortestRow || tile.rows < kShortestRow || tile.step[kPositions] == 0 ||
        tile.row_step[kIndexed] == 0) {
      return kernel.any_tile(tile, own);
    }
    const int64_t bytes[] = {element_bytes, element_bytes, own.position_bytes};
    for_each_block(tile, kBand * tile.columns, bytes, [&](Tile band) {
      std::swap(band.rows, band.columns);
      std::swap(band.step, band.row_step);
      kernel.any_tile(band, own);
    });
  }

  [[gnu::noinline]] void check_and_run(const Tile& tile) const {
    constexpr int64_t kCapacity = 4096;
    alignas(kCacheLine) int32_t positions[kCapacity];
    const DType index = addressing.position_bytes == 8 ? DType::Int64 : DType::Int32;
    const AppendDigits check = append_digits_for(index);
    const int64_t bytes[] = {element_bytes, element_bytes, element_size(index)};
    for_each_block(tile, kCapacity, bytes, [&](const Tile& block) {
      assert(block.step[kPositions] == 1 &&
             (block.rows == 1 || block.row_step[kPositions] == block.columns));
      if (check(positions, block.data[kPositions], block.rows * block.columns,
                kernel.check->range)) {
        run_elements(with_buffer(block, kPositions, reinterpret_cast<std::byte*>(positions)),
                     {addressing.scale});
      } else {
        kernel.check->has_failed = true;
      }
    });
  }

  /// For a dense operand that is broadcast, strided or of another dtype.
  [[gnu::noinline]] void run_through_buffer(const Tile& tile) const {
    alignas(kCacheLine) std::byte buffer[8192];
    const int64_t capacity = int64_t{sizeof buffer} / element_bytes;
    const TileCopier copy(dtype, dense_dtype);
    if (tile.row_step[kDense] == 0 && tile.columns <= capacity) {
      Tile only_row = packing(tile, kDense, buffer);
      only_row.rows = 1;
      copy(only_row);
      Tile repeated = with_buffer(tile, kDense, buffer);
      repeated.row_step[kDense] = 0;
      return run_as_is(repeated);
    }
    const int64_t bytes[] = {element_size(dense_dtype), element_bytes, addressing.position_bytes};
    for_each_block(tile, capacity, bytes, [&](const Tile& block) {
      copy(packing(block, kDense, buffer));
      run_as_is(with_buffer(block, kDense, buffer));
    });
  }

  template <class Position>
  void run_contiguous_rows(const Tile& tile) const {
    const bool gathers = kernel.written == kDense;
    const bool skips = addressing.shares > 1;
    RowPairs rows;
    rows.row_bytes = tile.columns * element_bytes;
    rows.to_is_scattered = !gathers;
    rows.from_is_scattered = gathers || skips;
    std::byte** indexed = gathers ? rows.from : rows.to;
    std::byte** dense = gathers ? rows.to : rows.from;
    const Addressing own = addressing;
    const Tile at = tile;
    const int64_t scale = own.scale * element_bytes;
    const int64_t indexed_step = at.row_step[kIndexed] * element_bytes;
    const int64_t dense_step = at.row_step[kDense] * element_bytes;
    for (int64_t first = 0; first < at.rows; first += RowPairs::kCapacity) {
      const int64_t last = std::min(first + RowPairs::kCapacity, at.rows);
      int64_t count = 0;
      for (int64_t row = first; row < last; ++row) {
        const int64_t position = *at.row<Position>(kPositions, row);
        indexed[count] = at.data[kIndexed] + (row * indexed_step + position * scale);
        dense[count] = at.data[kDense] + row * dense_step;
        count += !skips || own.owns(position) ? 1 : 0;
      }
      rows.count = count;
      kernel.contiguous_rows(rows);
    }
  }
};

void split_axis(const StridedLoop& loop, int axis, int64_t block, double nanoseconds,
                TileKernel kernel) {
  const int64_t size = loop.size(axis);
  const int64_t blocks = ceil_div(size, block);
  split_work(blocks, nanoseconds / static_cast<double>(blocks), [&](int64_t first, int64_t last) {
    loop.narrowed(axis, first * block, std::min(last * block, size)).run(kernel);
  });
}

void split_destinations(const StridedLoop& loop, TileRunner runner, int threads) {
  Addressing& addressing = runner.addressing;
  const auto row_bytes = static_cast<uint64_t>(std::abs(addressing.scale) * runner.element_bytes);
  addressing.shares = static_cast<uint32_t>(threads);
  addressing.low_bits = static_cast<int>(std::bit_width(kColumnBlockBytes / (row_bytes + 1)));
  split_work(threads, kSerialNanoseconds, [&](int64_t first, int64_t last) {
    TileRunner own = runner;
    for (int64_t share = first; share < last; ++share) {
      own.addressing.share = static_cast<uint32_t>(share);
      loop.run(own);
    }
  });
}

}  // namespace

StridedLoop indexed_loop(const Tensor& x, const Offsets& offsets, const Tensor& dense) {
  static constinit int32_t only_position = 0;
  const Layout& layout = offsets.layout;
  const Shape no_axes;
  const int64_t start = layout.offset - layout_of(x).offset;
  const LoopOperand indexed(bytes_of(x) + start * element_size(x.dtype()), layout.shape,
                            layout.strides, x.dtype());
  const LoopOperand positions =
      offsets.positions.defined() ? LoopOperand(bytes_of(offsets.positions), layout.shape,
                                                offsets.position_strides, offsets.positions.dtype())
                                  : LoopOperand(reinterpret_cast<std::byte*>(&only_position),
                                                no_axes, no_axes, DType::Int32);
  return {layout.shape, {dense, indexed, positions}};
}

void run_indexed(const Tensor& x, const Offsets& offsets, const Tensor& dense, Order order,
                 const IndexedKernel& kernel) {
  StridedLoop loop = indexed_loop(x, offsets, dense);
  if (loop.numel() == 0) return;
  const int64_t element_bytes = element_size(x.dtype());
  const bool wide = offsets.positions.defined() && offsets.positions.dtype() == DType::Int64;
  const TileRunner run_tile{
      kernel, {offsets.scale, wide ? 8 : 4}, element_bytes, x.dtype(), dense.dtype()};
  const bool has_slices = loop.stride(kPositions, 0) == 0;
  const double each = kNanosecondsPerByte * static_cast<double>(element_bytes) +
                      kNanosecondsPerPosition / static_cast<double>(has_slices ? loop.size(0) : 1);
  if (kernel.check != nullptr) {
    // In row-major order, in which the index is contiguous.
    return split_work(loop.numel(), each,
                      [&](int64_t first, int64_t last) { loop.run_range(first, last, run_tile); });
  }
  if (order == Order::Any || offsets.distinct || !offsets.positions.defined()) {
    return loop.run_parallel(each, run_tile);
  }

  for (int axis = 0; order == Order::Reversed && axis < loop.rank(); ++axis) {
    if (!is_walked(loop, axis)) loop.reverse(axis);
  }
  const double total = each * static_cast<double>(loop.numel());
  const int threads = total < kSerialNanoseconds ? 1 : available_threads();
  if (threads == 1) return loop.run(run_tile);

  for (int axis = loop.rank() - 1; axis > 0; --axis) {
    if (is_walked(loop, axis) && loop.size(axis) >= threads) {
      return split_axis(loop, axis, 1, total, run_tile);
    }
  }
  const int64_t row_bytes = loop.size(0) * element_bytes;
  if (has_slices && row_bytes >= kShortestSharedRowBytes &&
      row_bytes < threads * kColumnBlockBytes) {
    return split_destinations(loop, run_tile, threads);
  }
  if (is_walked(loop, 0)) {
    const int64_t lines = ceil_div(ceil_div(row_bytes, threads), kCacheLine);
    return split_axis(loop, 0, lines * int64_t{kCacheLine} / element_bytes, total, run_tile);
  }
  loop.run(run_tile);
}

}  // namespace tapegrad::kernels
