#include "ops/src/indexing/kernels/slice_extremes.h"

#include <cassert>

#include "ops/src/indexing/kernels/indexed_loop.h"

namespace tapegrad::kernels {
namespace {

/// No branches, so that they vectorise. The 16-bit floats are compared as integers.
template <bool kLargest>
struct KeepExtreme {
  template <class T>
  static void apply(T& extreme, const T& value) {
    const T old = extreme;
    const T given = value;
    const bool replaces = (kLargest ? given > old : given < old) | (given != given);
    extreme = replaces ? given : old;
  }
};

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
    const bool replaces = (is_better & (size(old) <= kInfinity)) | (size(given) > kInfinity);
    extreme = replaces ? given : old;
  }
};

template <bool kLargest>
IndexedKernel extremes_kernel(DType dtype) {
  switch (dtype) {
    case DType::Float16: return {pair_slices<int16_t, int32_t, KeepHalfExtreme<kLargest, 0x7C00>>};
    case DType::BFloat16: return {pair_slices<int16_t, int32_t, KeepHalfExtreme<kLargest, 0x7F80>>};
    case DType::Float32: return {pair_slices<float, int32_t, KeepExtreme<kLargest>>};
    default: return {pair_slices<double, int32_t, KeepExtreme<kLargest>>};
  }
}

}  // namespace

void scatter_slice_extremes(const Tensor& x, Offsets offsets, const Tensor& values, Reduce reduce) {
  assert(is_floating(x.dtype()) && offsets.positions.dtype() == DType::Int32 &&
         offsets.position_strides[-1] == 0 && offsets.layout.shape[-1] > 1);
  // Distinct offsets would let the loop reorder its axes.
  offsets.distinct = false;
  run_indexed(x, offsets, values, Order::RowMajor,
              reduce == Reduce::Amax ? extremes_kernel<true>(x.dtype())
                                     : extremes_kernel<false>(x.dtype()));
}

}  // namespace tapegrad::kernels
