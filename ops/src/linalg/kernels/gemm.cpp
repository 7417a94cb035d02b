#include "ops/src/linalg/kernels/gemm.h"

#include <algorithm>
#include <cmath>

#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

// Tiles start at multiples of these, so that only the last has partial micro-tiles.
constexpr int64_t kRowUnit = 6;
constexpr int64_t kColumnUnit = 32;

// A thread must be woken and must fetch the operands, so small products stay on one.
constexpr double kTileNanoseconds = 15'000;

template <class T>
bool suits_dots(const Product<T>& p) {
  return std::min(p.rows, p.columns) <= 3 && p.depth >= 32 && p.row_offsets == nullptr &&
         p.a.column_step == 1 && p.b.row_step == 1;
}

template <class T>
Product<T> tile_of(Product<T> p, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  p.rows = std::min(rows, p.rows - row);
  p.columns = std::min(columns, p.columns - column);
  if (p.row_offsets != nullptr) {
    p.row_offsets += row;
  } else {
    p.a = p.a.from(row, 0);
  }
  p.b = p.b.from(0, column);
  p.out += row * p.out_row_step + column;
  if (p.bias != nullptr) p.bias += column;
  return p;
}

struct TileSize {
  int64_t rows;
  int64_t columns;
};

/// The tile size, for at most `tiles` tiles, that makes the largest tile quickest, packing
/// included.
TileSize best_tile(int64_t rows, int64_t columns, int64_t tiles) {
  const auto cost = [](TileSize tile) { return (tile.rows + 12) * (tile.columns + 8); };
  TileSize best{rows, columns};
  for (int64_t across = 1; across <= tiles; ++across) {
    const TileSize tile{std::min(rows, ceil_div(rows, tiles / across * kRowUnit) * kRowUnit),
                        std::min(columns, ceil_div(columns, across * kColumnUnit) * kColumnUnit)};
    if (cost(tile) < cost(best)) best = tile;
  }
  return best;
}

}  // namespace

template <class T>
void gemm(const Product<T>& p) {
  if (p.columns == 1 && p.rows > 1 && p.a.row_step == 1 && p.out_row_step == 1 &&
      p.bias == nullptr && p.row_offsets == nullptr) {
    // As one row, the result fills whole vectors.
    return gemm<T>({1, p.rows, p.depth, p.b.transposed(), p.a.transposed(), p.out, p.rows, nullptr,
                    p.accumulate});
  }
  const auto kernels = GemmKernels<T>::best();
  const auto kernel = suits_dots(p) ? kernels.by_dots : kernels.by_panels;
  const double time = gemm_nanoseconds<T>(p.rows, p.columns, p.depth);
  const int threads = time < 2 * kTileNanoseconds ? 1 : available_threads();
  if (threads == 1) return kernel(p);

  // Long products get spare tiles, which even out threads of unequal speed.
  const double spare = std::clamp(time / threads / (100 * kTileNanoseconds), 1.0, 4.0);
  const double tiles = std::min(time / kTileNanoseconds, threads * std::floor(spare));
  const TileSize tile = best_tile(p.rows, p.columns, static_cast<int64_t>(tiles));
  const int64_t down = ceil_div(p.rows, tile.rows);
  const int64_t count = down * ceil_div(p.columns, tile.columns);
  split_work(count, time / static_cast<double>(count), [&](int64_t first, int64_t last) {
    for (int64_t at = first; at < last; ++at) {
      kernel(tile_of(p, at % down * tile.rows, tile.rows, at / down * tile.columns, tile.columns));
    }
  });
}

template void gemm(const Product<float>&);
template void gemm(const Product<double>&);

}  // namespace tapegrad::kernels
