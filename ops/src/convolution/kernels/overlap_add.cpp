#include "ops/src/convolution/kernels/overlap_add.h"

#include "ops/src/common/float_arrays.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// What one tap puts in one row of an image.
struct TapRun {
  int64_t to;
  int64_t from;
  int64_t count;
};

PoolVector<TapRun> tap_runs(const Windows& w) {
  const PoolVector<TapReach> columns = tap_reaches(w, &Size2d::width);
  const Size2d windows = w.output();
  PoolVector<TapRun> runs;
  int64_t tap = 0;
  for (const TapReach y : tap_reaches(w, &Size2d::height)) {
    for (const TapReach x : columns) {
      for (int64_t i = y.first; i < y.last && x.first < x.last; ++i) {
        runs.push_back(
            {(y.start + i * w.stride.height) * w.input.width + x.start + x.first * w.stride.width,
             (tap * windows.height + i) * windows.width + x.first, x.last - x.first});
      }
      ++tap;
    }
  }
  return runs;
}

}  // namespace

PoolVector<TapReach> tap_reaches(const Windows& w, int64_t Size2d::*axis) {
  PoolVector<TapReach> reaches(static_cast<size_t>(w.kernel.*axis));
  for (int64_t tap = 0; tap < w.kernel.*axis; ++tap) {
    const int64_t start = tap * w.dilation.*axis - w.padding.*axis;
    reaches[tap] = {std::max<int64_t>(ceil_div(-start, w.stride.*axis), 0),
                    std::min(ceil_div(w.input.*axis - start, w.stride.*axis), w.output().*axis),
                    start};
  }
  return reaches;
}

void overlap_add(const Tensor& out, const Tensor& taps, const Tensor& bias,
                 const Windows& windows) {
  const PoolVector<TapRun> runs = tap_runs(windows);
  const int64_t stride = windows.stride.width;
  const int64_t pixels = area(windows.input);
  const int64_t terms = area(windows.kernel) * area(windows.output());
  const int64_t channels = out.size(1);
  visit_float(out.dtype(), [&]<class T>() {
    T* const images = elements<T>(out);
    const T* const values = elements<T>(taps);
    const T* const biases = elements_or_null<T>(bias);
    split_work(out.size(0) * channels, 0.5 * static_cast<double>(terms + pixels),
               [&](int64_t first, int64_t last) {
                 for (int64_t plane = first; plane < last; ++plane) {
                   T* const image = images + plane * pixels;
                   std::fill_n(image, pixels, biases != nullptr ? biases[plane % channels] : T{0});
                   for (const TapRun& run : runs) {
                     T* to = image + run.to;
                     const T* from = values + (plane * terms + run.from);
                     *to += *from;
                     for (int64_t i = 1; i < run.count; ++i) to[i * stride] += from[i];
                   }
                 }
               });
  });
}

}  // namespace tapegrad::kernels
