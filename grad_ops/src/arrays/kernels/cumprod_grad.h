#pragma once

#include <tapegrad/tensor.h>

#include <vector>

#include "grad_ops/src/derivatives/strong_zeros.h"

namespace tapegrad::kernels {

/// A derivative of `cumprod(x)` of any order: along each of some directions in turn, and then, if
/// it is `weighted`, the gradient of its sum with weights. Nothing is conjugated.
struct ProductDerivative {
  /// Counts from the end, so that it also holds for a batch.
  int64_t axis;
  bool weighted;
  /// `First` stands for the weights and directions. `Both` adds the factors of a finite slice.
  Strong strong;
};

/// The operands have one shape: x, the weights if there are any, and the directions. It never
/// divides, and never leaves the range on the way.
Tensor derivative_of_products(const std::vector<Tensor>& operands, const ProductDerivative& which);

}  // namespace tapegrad::kernels
