#include "ops/src/indexing/kernels/extremes.h"

#include <cassert>
#include <cmath>

#include "ops/src/indexing/kernels/indexed_loop.h"

namespace tapegrad::kernels {
namespace {

template <bool kLargest>
struct KeepExtreme {
  template <class T>
  static void apply(T& extreme, const T& value) {
    const T old = extreme;
    const T given = value;
    const T better = (kLargest ? given > old : given < old) ? given : old;
    extreme = std::isnan(given) ? given : better;
  }
};

/// Compares 16-bit floats as integers. It has no branches, so that it vectorises.
template <bool kLargest, int16_t kInfinity>
struct KeepHalfExtreme {
  static void apply(int16_t& extreme, const int16_t& value) {
    const auto size = [](int16_t bits) { return static_cast<int16_t>(bits & 0x7FFF); };
    const auto rank = [&](int16_t bits) {
      const auto sign = static_cast<int16_t>(bits >> 15);
      return static_cast<int16_t>((size(bits) ^ sign) - sign);
    };
    const int16_t old = extreme;
    const int16_t given = value;
    const bool is_better = kLargest ? rank(given) > rank(old) : rank(given) < rank(old);
    const bool old_is_number = size(old) <= kInfinity;
    const bool given_is_nan = size(given) > kInfinity;
    const bool replaces = (is_better & old_is_number) | given_is_nan;
    extreme = replaces ? given : old;
  }
};

template <bool kLargest>
IndexedKernel extremes_kernel(DType dtype) {
  switch (dtype) {
    case DType::Float16: return kUpdatingKernel<int16_t, KeepHalfExtreme<kLargest, 0x7C00>>;
    case DType::BFloat16: return kUpdatingKernel<int16_t, KeepHalfExtreme<kLargest, 0x7F80>>;
    case DType::Float32: return kUpdatingKernel<float, KeepExtreme<kLargest>>;
    default: return kUpdatingKernel<double, KeepExtreme<kLargest>>;
  }
}

}  // namespace

void put_extremes(const Tensor& x, const Offsets& offsets, const Tensor& values, Reduce reduce) {
  assert(is_floating(x.dtype()));
  run_indexed(x, offsets, values, Order::RowMajor,
              reduce == Reduce::Amax ? extremes_kernel<true>(x.dtype())
                                     : extremes_kernel<false>(x.dtype()));
}

}  // namespace tapegrad::kernels
