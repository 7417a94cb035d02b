// Chooses a kernel for a real product, and shares the work among threads.
#include "ops/src/linalg/kernels/gemm.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/src/linalg/kernels/gemm_parts.h"
#include "tensor/src/loops/half_casts.h"
#include "tensor/src/memory/allocator.h"

namespace tapegrad::kernels {
namespace {

/// A thread must be woken and must fetch the operands, so it gets no less work than this.
constexpr double kTileNanoseconds = 8'000;
/// A result with no longer side than this has too few tiles for the threads.
constexpr int64_t kFewTilesSide = 128;

/// The same product as one row if it is one column, and that makes b's rows contiguous.
template <class T>
Product<T> along_vectors(Product<T> p) {
  if (p.columns == 1 && p.rows > 1 && p.a.row_step == 1 && p.out_row_step == 1 &&
      p.bias == nullptr) {
    const AnyMatrix a = p.a;
    p.a = p.b.transposed();
    p.b = a.transposed();
    p.columns = p.out_row_step = p.rows;
    p.rows = 1;
  }
  return p;
}

template <class T>
void one_small_product(const Product<T>& p) {
  gemm_small(p, {});
}

template <class T>
using ProductKernel = void (*)(const Product<T>&);

template <class T>
ProductKernel<T> kernel_for(const Product<T>& p) {
  const bool is_plain = !p.accumulate && p.a.dtype == dtype_of<T> && p.b.dtype == dtype_of<T>;
  if (is_small(p.columns, p.depth)) {
    return is_plain ? one_small_product<T> : GemmKernels<T>::best().by_panels;
  }
  if (p.depth == 1 && is_plain && p.b.column_step == 1 && p.bias == nullptr) {
    return SkinnyKernels<T>::best().by_outer_rows;
  }
  if (p.rows == 1 && p.columns == 1) return SkinnyKernels<T>::best().one_dot;
  const bool in_pairs = suits_pairs(p);
  // Each dot product ends in a sum across a vector, which a long depth must pay for.
  const auto suits_dots = [&](int64_t few, int64_t most) {
    return few <= most && p.depth >= kLeastDotDepth * few;
  };
  if ((p.b.row_step == 1 && p.rows <= p.columns && suits_dots(p.rows, in_pairs ? 6 : 20)) ||
      (p.a.column_step == 1 && p.columns <= p.rows && suits_dots(p.columns, 12))) {
    return SkinnyKernels<T>::best().by_dots;
  }
  const bool b_is_large = p.columns >= 64 && p.columns * p.depth >= 32'768;
  const int64_t most_streamed = !b_is_large ? 1 : in_pairs ? 2 : kMostStreamedRows;
  if (p.b.column_step == 1 && p.rows <= most_streamed && p.columns >= 16 && p.depth >= 8) {
    return SkinnyKernels<T>::best().by_rows;
  }
  return GemmKernels<T>::best().by_panels;
}

/// Into how many parts the depth is cut, each summed by itself.
template <class T>
int64_t depth_parts(const Product<T>& p) {
  constexpr int64_t kLeastPart = 2048;
  if (p.depth < 2 * kLeastPart || std::max(p.rows, p.columns) > kFewTilesSide) return 1;
  const double worth = gemm_nanoseconds<T>(p.rows, p.columns, p.depth) / (2 * kTileNanoseconds);
  const auto most =
      std::min(p.depth / kLeastPart, static_cast<int64_t>(std::clamp(worth, 1., 16.)));
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most)));
}

template <class T>
void multiply_deep(const Product<T>& p, int64_t parts) {
  const int64_t size = p.rows * p.columns;
  const int64_t depth = p.depth / parts / kDepthBlock * kDepthBlock;
  const Scratch<T> sums(parts * size);
  split_work(parts, gemm_nanoseconds<T>(p.rows, p.columns, depth), [&](int64_t at, int64_t last) {
    for (; at < last; ++at) {
      const int64_t k = at * depth;
      const int64_t length = at + 1 < parts ? depth : p.depth - k;
      const Product<T> part{p.rows,         p.columns,        length,   p.a.from(0, k),
                            p.b.from(k, 0), &sums[at * size], p.columns};
      kernel_for(part)(part);
    }
  });
  for (int64_t at = 1; at < parts; ++at) {
    for (int64_t i = 0; i < size; ++i) sums[i] += sums[at * size + i];
  }
  const Destination<T> to = destination_of(p, 0);
  for (int64_t row = 0; row < p.rows; ++row) {
    for (int64_t i = 0; i < p.columns; ++i) to.store(row, i, sums[row * p.columns + i]);
  }
}

/// The first of the tiles that share out a product which takes this long.
ProductTile first_tile(int64_t rows, int64_t columns, double nanoseconds) {
  ProductTile best{0, 0, rows, columns};
  const int threads = available_threads();
  if (threads == 1) return best;
  // Long products get spare tiles, which even out threads of unequal speed.
  const double spare = std::clamp(nanoseconds / threads / (200 * kTileNanoseconds), 1.0, 4.0);
  const auto tiles =
      static_cast<int64_t>(std::min(nanoseconds / kTileNanoseconds, threads * std::floor(spare)));
  // Tiles start at whole strips and panels. The largest is to be quickest, packing included.
  const int64_t unit = std::max<int64_t>(GemmKernels<float>::best().panel_columns, 32);
  const auto cost = [](const ProductTile& tile) { return (tile.rows + 12) * (tile.columns + 8); };
  for (int64_t across = 1; across <= tiles; ++across) {
    const ProductTile tile{0, 0,
                           std::min(rows, ceil_div(rows, tiles / across * kStripRows) * kStripRows),
                           std::min(columns, ceil_div(columns, across * unit) * unit)};
    if (cost(tile) < cost(best)) best = tile;
  }
  return best;
}

}  // namespace

void for_each_tile(int64_t rows, int64_t columns, double nanoseconds,
                   FunctionRef<void(const ProductTile&)> body) {
  if (nanoseconds < 2 * kTileNanoseconds) return body({0, 0, rows, columns});
  const ProductTile size = first_tile(rows, columns, nanoseconds);
  const int64_t down = ceil_div(rows, size.rows);
  const int64_t count = down * ceil_div(columns, size.columns);
  split_work(count, nanoseconds / static_cast<double>(count), [&](int64_t first, int64_t last) {
    for (int64_t at = first; at < last; ++at) {
      const int64_t row = at % down * size.rows;
      const int64_t column = at / down * size.columns;
      body(
          {row, column, std::min(size.rows, rows - row), std::min(size.columns, columns - column)});
    }
  });
}

template <class T>
void gemm(const Product<T>& product) {
  const Product<T> p = along_vectors(product);
  if (const int64_t parts = depth_parts(p); parts > 1) return multiply_deep(p, parts);
  const ProductKernel<T> kernel = kernel_for(p);
  for_each_tile(p, [&](const ProductTile& tile) {
    tile.rows == p.rows&& tile.columns == p.columns ? kernel(p) : kernel(part_of(p, tile));
  });
}

void gemm_rounded(const Product<float>& product, void* out, DType dtype) {
  assert(product.out == nullptr && !product.accumulate);
  const Product<float> p = along_vectors(product);
  const CastLoop round = half_casts(dtype).round;
  const auto compute = [&](const ProductTile& tile, ProductKernel<float> kernel, float* sums) {
    Product<float> part = part_of(p, tile);
    part.out = sums;
    part.out_row_step = tile.columns;
    kernel(part);
    const int64_t lines = tile.columns == p.out_row_step ? 1 : tile.rows;
    for (int64_t line = 0; line < lines; ++line) {
      auto* to = static_cast<uint16_t*>(out) + (tile.row + line) * p.out_row_step + tile.column;
      round(reinterpret_cast<std::byte*>(to),
            reinterpret_cast<std::byte*>(sums + line * tile.columns),
            tile.rows / lines * tile.columns);
    }
  };
  if (depth_parts(p) > 1) {
    return compute({0, 0, p.rows, p.columns}, gemm<float>,
                   Scratch<float>(p.rows * p.columns).data());
  }
  // The Float32 sums of one piece of a tile wait in the cache until its depth is done.
  constexpr int64_t kPieceRows = 384;
  const ProductKernel<float> kernel = kernel_for(p);
  const GemmKernels<float> kernels = GemmKernels<float>::best();
  for_each_tile(p, [&](const ProductTile& tile) {
    const int64_t rows = even_part(tile.rows, kPieceRows, kStripRows);
    const int64_t columns =
        even_part(tile.columns, kPieceRows / rows * kernels.block_columns, kernels.panel_columns);
    const Scratch<float> sums(rows * columns);
    for (int64_t column = 0; column < tile.columns; column += columns) {
      for (int64_t row = 0; row < tile.rows; row += rows) {
        compute({tile.row + row, tile.column + column, std::min(rows, tile.rows - row),
                 std::min(columns, tile.columns - column)},
                kernel, sums.data());
      }
    }
  });
}

template <class T>
void gemm_small(const Product<T>& first, const Series& series) {
  assert(is_small(first.columns, first.depth) && !first.accumulate);
  SkinnyKernels<T>::best().small(first, series);
}

template <class T>
void gemm_dots(const Product<T>& first, const Series& series) {
  assert(first.rows == 1 && first.columns == 1 && first.a.dtype == first.b.dtype);
  SkinnyKernels<T>::best().dots(first, series);
}

template void gemm(const Product<float>&);
template void gemm(const Product<double>&);
template void gemm_small(const Product<float>&, const Series&);
template void gemm_small(const Product<double>&, const Series&);
template void gemm_dots(const Product<float>&, const Series&);
template void gemm_dots(const Product<double>&, const Series&);

}  // namespace tapegrad::kernels
