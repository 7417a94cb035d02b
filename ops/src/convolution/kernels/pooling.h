// Internal interface, open to grad_ops/src/convolution/.
#pragma once

#include <tapegrad/tensor.h>

#include <optional>
#include <utility>

#include "ops/src/convolution/kernels/windows.h"

// The operands have any strides, and the results are new tensors of the same dtype.
namespace tapegrad::kernels {

struct AvgPool {
  Windows windows;
  bool count_padding;
  /// The size of the result, if that decides the windows. Only their `input` is then used.
  std::optional<Size2d> adaptive = std::nullopt;
};

/// The pixels that one of `parts` equal parts touches, as a half-open range.
constexpr std::pair<int64_t, int64_t> adaptive_window(int64_t part, int64_t parts, int64_t pixels) {
  const int64_t whole = pixels / parts;
  const int64_t rest = pixels % parts;
  return {part * whole + part * rest / parts,
          (part + 1) * whole + ((part + 1) * rest + parts - 1) / parts};
}

/// x is floating or complex.
Tensor average_pool(const Tensor& x, const AvgPool& pool);

/// The gradient of `average_pool`.
Tensor average_pool_transposed(const Tensor& grad, const AvgPool& pool);

struct MaxPooled {
  Tensor values;
  /// Where in its plane each came from: Int32 if x is compared in Float32, and otherwise Int64.
  Tensor positions;
};

/// x is real.
MaxPooled max_pool(const Tensor& x, const Windows& windows, bool with_positions);

}  // namespace tapegrad::kernels
