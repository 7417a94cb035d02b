#include "ops/src/convolution/kernels/overlap_add.h"

#include "ops/src/common/float_arrays.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// Along one axis: the windows in which a tap lies in the image, and where it does in window 0.
struct TapReach {
  int64_t first;
  int64_t last;
  int64_t start;
};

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

}  // namespace

void overlap_add(const Tensor& out, const Tensor& taps, const Tensor& bias,
                 const Windows& windows) {
  const PoolVector<TapReach> rows = tap_reaches(windows, &Size2d::height);
  const PoolVector<TapReach> columns = tap_reaches(windows, &Size2d::width);
  const Size2d counts = windows.output();
  const Size2d stride = windows.stride;
  const int64_t width = windows.input.width;
  const int64_t pixels = area(windows.input);
  const int64_t terms = area(windows.kernel) * area(counts);
  const int64_t channels = out.size(1);
  visit_float(out.dtype(), [&]<class T>() {
    T* const images = elements<T>(out);
    const T* const values = elements<T>(taps);
    const T* const biases = elements_or_null<T>(bias);
    split_work(out.size(0) * channels, 0.5 * static_cast<double>(terms + pixels),
               [&](int64_t first, int64_t last) {
                 const T* tap = values + first * terms;
                 for (int64_t plane = first; plane < last; ++plane) {
                   T* const image = images + plane * pixels;
                   std::fill_n(image, pixels, biases != nullptr ? biases[plane % channels] : T{0});
                   for (const TapReach y : rows) {
                     for (const TapReach x : columns) {
                       for (int64_t i = y.first; i < y.last; ++i) {
                         const int64_t start = (y.start + i * stride.height) * width + x.start;
                         for (int64_t j = x.first; j < x.last; ++j)
                           image[start + j * stride.width] += tap[i * counts.width + j];
                       }
                       tap += area(counts);
                     }
                   }
                 }
               });
  });
}

}  // namespace tapegrad::kernels
