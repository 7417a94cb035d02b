#pragma once

#include <tapegrad/tensor.h>

#include "tensor/src/core/layout.h"
#include "tensor/src/diagnostics/fail.h"

namespace tapegrad {

/// For operands that each hold vectors of one length along `axis`: what their other axes broadcast
/// to.
inline Shape batch_of_vectors(const Tensor& a, const Tensor& b, int64_t axis) {
  const auto others = [=](const Tensor& x) {
    return with_axis_removed(x.shape(), checked_axis(axis, x.shape()));
  };
  std::optional<Shape> batch = try_broadcast_shapes(others(a), others(b));
  if (!batch || a.size(axis) != b.size(axis)) {
    fail<ShapeError>("got shapes ", a.shape(), " and ", b.shape(), "; axis ", axis,
                     " needs one size in both, and the others must broadcast");
  }
  return std::move(*batch);
}

}  // namespace tapegrad
