#include "ops/src/convolution/kernels/patches.h"

#include <algorithm>
#include <type_traits>

#include "ops/src/convolution/kernels/overlap_add.h"
#include "ops/src/linalg/kernels/gemm.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/loops/half_casts.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// As [output channels, input channels and taps].
AnyMatrix filters_of(const Convolution& c, const Tensor& weight) {
  return {bytes_of(weight), c.in_channels * c.taps, 1, DType::BFloat16};
}

/// The compiler vectorises a loop only if it knows the step.
void with_constant_step(int64_t step, const auto& loop) {
  if (step == 1) return loop(std::integral_constant<int64_t, 1>());
  step == 2 ? loop(std::integral_constant<int64_t, 2>()) : loop(step);
}

}  // namespace

bool suits_patches(const Convolution& c, DType dtype) {
  // Less would not repay copying the patches and the results.
  constexpr int64_t kLeastSide = 64;
  return dtype == DType::BFloat16 && multiplies_pairs() &&
         std::min({c.out_channels, c.in_channels * c.taps, c.batch * area(c.windows.output())}) >=
             kLeastSide;
}

void PatchTile::for_each(const Convolution& c, Order order,
                         FunctionRef<void(const PatchTile&)> visit) {
  constexpr int64_t kTileElements = 1 << 18;
  const int64_t windows = c.batch * area(c.windows.output());
  const int64_t rows = std::max(c.in_channels * c.taps, c.out_channels);
  const int64_t most = std::max<int64_t>(kTileElements / rows, 256);
  const int64_t columns = ceil_div(even_part(windows, most), 64) * 64;
  const auto visit_tiles = [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * columns; first < end * columns; first += columns) {
      PatchTile tile(c, first, std::min(columns, windows - first));
      for (; tile.group_ < c.groups; ++tile.group_) visit(tile);
    }
  };
  const int64_t tiles = ceil_div(windows, columns);
  // With a few tiles, threads share each product instead.
  if (order == Order::InTurn || tiles < 2 * available_threads()) return visit_tiles(0, tiles);
  split_work(tiles,
             gemm_nanoseconds<float>(c.groups * c.out_channels, columns, c.in_channels * c.taps),
             visit_tiles);
}

PatchTile::PatchTile(const Convolution& c, int64_t first, int64_t columns)
    : c_(c), columns_(columns) {
  const Windows& w = c.windows;
  const Size2d output = w.output();
  const auto add = [](PoolVector<Run>& runs, const Run& run, int64_t step) {
    const bool goes_on = !runs.empty() &&
                         runs.back().in_matrix + runs.back().count == run.in_matrix &&
                         runs.back().in_tensor + runs.back().count * step == run.in_tensor;
    if (!goes_on) return runs.push_back(run);
    runs.back().count += run.count;
  };
  const PoolVector<TapReach> down = tap_reaches(w, &Size2d::height);
  const PoolVector<TapReach> across = tap_reaches(w, &Size2d::width);
  for (int64_t tap = 0; tap < c.taps; ++tap) {
    const int64_t top = down[tap / w.kernel.width].start;
    const auto [least, most, left] = across[tap % w.kernel.width];
    for (int64_t done = 0, count = 0; done < columns; done += count) {
      const int64_t image = (first + done) / area(output);
      const int64_t window = (first + done) % area(output);
      const int64_t start = window % output.width;
      count = std::min(output.width - start, columns - done);
      if (tap == 0) {
        add(result_runs_, {done, image * c.groups * c.out_channels * area(output) + window, count},
            1);
      }
      const int64_t row = top + window / output.width * w.stride.height;
      const int64_t begin = std::max(start, least);
      const int64_t end = std::min(start + count, most);
      if (row < 0 || row >= w.input.height || begin >= end) continue;
      const int64_t pixel = row * w.input.width + left + begin * w.stride.width;
      add(pixel_runs_,
          {tap * columns + done + begin - start,
           image * c.groups * c.in_channels * area(w.input) + pixel, end - begin},
          w.stride.width);
    }
  }
}

template <class Visit>
void PatchTile::walk(const PoolVector<Run>& runs, int64_t channels, int64_t rows_each,
                     int64_t plane, const Visit& visit) const {
  const int64_t length = rows_each * columns_;
  split_work(channels, 0.3 * static_cast<double>(length), [&](int64_t first, int64_t last) {
    for (int64_t channel = first; channel < last; ++channel) {
      const int64_t start = (group_ * channels + channel) * plane;
      for (const Run& run : runs) {
        visit(channel * length + run.in_matrix, start + run.in_tensor, run.count);
      }
    }
  });
}

void PatchTile::load_patches(uint16_t* patches, const uint16_t* x) const {
  const Windows& w = c_.windows;
  if (w.padded() != w.input) std::fill_n(patches, c_.in_channels * c_.taps * columns_, 0);
  walk(pixel_runs_, c_.in_channels, c_.taps, area(w.input),
       [=, stride = w.stride.width](int64_t at, int64_t pixel, int64_t count) {
         with_constant_step(stride, [&](auto step) {
           for (int64_t i = 0; i < count; ++i) patches[at + i] = x[pixel + i * step];
         });
       });
}

void PatchTile::add_patches(float* x, const float* patches) const {
  walk(pixel_runs_, c_.in_channels, c_.taps, area(c_.windows.input),
       [=, stride = c_.windows.stride.width](int64_t at, int64_t pixel, int64_t count) {
         with_constant_step(stride, [&](auto step) {
           for (int64_t i = 0; i < count; ++i) x[pixel + i * step] += patches[at + i];
         });
       });
}

void PatchTile::load_results(uint16_t* results, const uint16_t* y) const {
  walk(result_runs_, c_.out_channels, 1, area(c_.windows.output()),
       [=](int64_t at, int64_t place, int64_t count) {
         std::copy_n(y + place, count, results + at);
       });
}

void PatchTile::store_results(uint16_t* y, const float* results) const {
  const CastLoop round = half_casts(DType::BFloat16).round;
  walk(result_runs_, c_.out_channels, 1, area(c_.windows.output()),
       [=](int64_t at, int64_t place, int64_t count) {
         round(reinterpret_cast<std::byte*>(y + place),
               reinterpret_cast<const std::byte*>(results + at), count);
       });
}

void convolve_patches(const Convolution& c, const Tensor& y, const Tensor& x, const Tensor& weight,
                      const Tensor& bias) {
  auto* const results = elements<uint16_t>(y);
  const auto* const images = elements<uint16_t>(x);
  const auto* const biases = elements_or_null<float>(bias);
  const AnyMatrix filters = filters_of(c, weight);
  PatchTile::for_each(c, PatchTile::Order::Any, [&](const PatchTile& tile) {
    const int64_t first = tile.group() * c.out_channels;
    const Scratch<uint16_t> patches(c.in_channels * c.taps * tile.columns());
    const Scratch<float> sums(c.out_channels * tile.columns());
    tile.load_patches(patches.data(), images);
    for (int64_t row = 0; biases != nullptr && row < c.out_channels; ++row) {
      std::fill_n(&sums[row * tile.columns()], tile.columns(), biases[first + row]);
    }
    gemm<float>({.rows = c.out_channels,
                 .columns = tile.columns(),
                 .depth = c.in_channels * c.taps,
                 .a = filters.from(first, 0),
                 .b = {patches.data(), tile.columns(), 1, DType::BFloat16},
                 .out = sums.data(),
                 .out_row_step = tile.columns(),
                 .accumulate = biases != nullptr});
    tile.store_results(results, sums.data());
  });
}

void add_transposed_patches(const Convolution& c, const Tensor& x, const Tensor& y,
                            const Tensor& weight) {
  PatchTile::for_each(c, PatchTile::Order::InTurn, [&](const PatchTile& tile) {
    const Scratch<uint16_t> results(c.out_channels * tile.columns());
    const Scratch<float> patches(c.in_channels * c.taps * tile.columns());
    tile.load_results(results.data(), elements<uint16_t>(y));
    gemm<float>({.rows = c.in_channels * c.taps,
                 .columns = tile.columns(),
                 .depth = c.out_channels,
                 .a = filters_of(c, weight).from(tile.group() * c.out_channels, 0).transposed(),
                 .b = {results.data(), tile.columns(), 1, DType::BFloat16},
                 .out = patches.data(),
                 .out_row_step = tile.columns()});
    tile.add_patches(elements<float>(x), patches.data());
  });
}

}  // namespace tapegrad::kernels
