#include "ops/src/convolution/kernels/signal_pooling.h"

#include <cmath>

#include "ops/src/common/float_arrays.h"
#include "ops/src/convolution/kernels/pool_loops.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// Calls `pool(signal, first window, last window)` for pieces of the signals.
template <class Pool>
void for_each_piece(const Tensor& x, const Windows& w, double tap_nanoseconds, Pool pool) {
  const int64_t windows = w.output().width;
  const int64_t most =
      std::clamp<int64_t>(16384 / w.kernel.width, std::min<int64_t>(windows, 256), windows);
  const int64_t pieces = ceil_div(windows, most);
  split_work(x.numel() / w.input.width * pieces,
             tap_nanoseconds * static_cast<double>(most * w.kernel.width),
             [&](int64_t first, int64_t last) {
               for (int64_t item = first; item < last; ++item) {
                 const int64_t begin = item % pieces * most;
                 pool(item / pieces, begin, std::min(begin + most, windows));
               }
             });
}

/// The sum of the elements times `scale`, in four chains if there are many.
template <class T>
[[gnu::always_inline]] inline double scaled_sum(const T* x, const PoolSpan& span, double scale) {
  int64_t i = span.first;
  if (span.last - i <= 8) {
    double sum = 0;
    for (; i < span.last; ++i) sum += x[i] * scale;
    return sum;
  }
  double sums[4] = {};
  for (; i + 4 <= span.last; i += 4) {
    for (int k = 0; k < 4; ++k) sums[k] += x[i + k] * scale;
  }
  for (; i < span.last; ++i) sums[0] += x[i] * scale;
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

}  // namespace

void max_pool_signals(const MaxPooled& out, const Tensor& x, const Windows& windows) {
  const SignalLoop loop = largest_in_signal_for(x.dtype());
  const int64_t size = element_size(x.dtype());
  const int64_t result_bytes = windows.output().width * size;
  std::byte* const values = bytes_of(out.values);
  std::byte* const positions = out.positions.defined() ? bytes_of(out.positions) : nullptr;
  const std::byte* const source = bytes_of(x);
  for_each_piece(x, windows, 0.3, [&](int64_t signal, int64_t first, int64_t last) {
    loop({values + signal * result_bytes,
          positions != nullptr ? positions + signal * result_bytes : nullptr,
          source + signal * windows.input.width * size, first, last},
         windows);
  });
}

void average_signals(const Tensor& out, const Tensor& x, const AvgPool& pool) {
  const int64_t windows = out.size(-1);
  visit_float(x.dtype(), [&]<class T>() {
    T* const means = elements<T>(out);
    const T* const source = elements<T>(x);
    for_each_piece(x, pool.windows, 0.6,
                   [&, w = pool.windows](int64_t signal, int64_t first, int64_t last) {
                     const T* const from = source + signal * w.input.width;
                     for (int64_t i = first; i < last; ++i) {
                       const PoolSpan span = window_span(w, &Size2d::width, i, pool.count_padding);
                       double mean = scaled_sum(from, span, 1) / span.divisor;
                       if (!std::isfinite(mean))
                         mean = scaled_sum(from, span, 0x1p-64) / (span.divisor * 0x1p-64);
                       means[signal * windows + i] = static_cast<T>(mean);
                     }
                   });
  });
}

void average_signals_transposed(const Tensor& out, const Tensor& grad, const AvgPool& pool) {
  const int64_t windows = grad.size(-1);
  visit_float(grad.dtype(), [&]<class T>() {
    T* const sums = elements<T>(out);
    const T* const slopes = elements<T>(grad);
    const double each =
        0.5 * static_cast<double>(windows) * static_cast<double>(pool.windows.kernel.width);
    split_work(grad.numel() / windows, each, [&, w = pool.windows](int64_t first, int64_t last) {
      for (int64_t signal = first; signal < last; ++signal) {
        T* const to = sums + signal * w.input.width;
        std::fill_n(to, w.input.width, T{0});
        for (int64_t i = 0; i < windows; ++i) {
          const PoolSpan span = window_span(w, &Size2d::width, i, pool.count_padding);
          const auto share = static_cast<T>(slopes[signal * windows + i] / span.divisor);
          for (int64_t at = span.first; at < span.last; ++at) to[at] += share;
        }
      }
    });
  });
}

}  // namespace tapegrad::kernels
