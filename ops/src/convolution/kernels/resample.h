#pragma once

#include <tapegrad/tensor.h>

#include <algorithm>
#include <cstdint>

namespace tapegrad::kernels {

/// Linear interpolation along one axis, from `source` elements to `result`.
struct Resampling {
  /// Counted from the end, so that it holds for a batch of tangents too.
  int64_t axis;
  int64_t source;
  int64_t result;
  /// The distance in the source between neighbours of the result.
  double step;
  /// How far inside their ends the first elements lie: 0 if the corners are aligned, else a half.
  double inset;

  /// An element of the result lies `share` of the way from one element of the source to another. If
  /// it lies on one, it is half way from that to itself: a weight of zero could meet an infinity.
  struct Place {
    int64_t first;
    int64_t second;
    double share;
  };

  Place place(int64_t i) const {
    const double at = std::min(std::max(step * (static_cast<double>(i) + inset) - inset, 0.0),
                               static_cast<double>(source - 1));
    const auto first = static_cast<int64_t>(at);
    const double share = at - static_cast<double>(first);
    return share > 0 ? Place{first, first + 1, share} : Place{first, first, 0.5};
  }
};

/// x is not empty, and has any strides. Its numbers, or their parts, are Float32 or Float64.
Tensor resample(const Tensor& x, const Resampling& resampling);

/// The gradient of `resample`.
Tensor resample_transposed(const Tensor& grad, const Resampling& resampling);

}  // namespace tapegrad::kernels
