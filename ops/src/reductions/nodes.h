#pragma once

#include "autograd/src/tape/node.h"
#include "tensor/src/core/layout.h"

namespace tapegrad {

/// `shape` with the reduced axes dropped, or set to one if `keepdim`.
Shape reduced_shape(const Shape& shape, AxisSet axes, bool keepdim);

/// The recorded sum of all elements of a floating x, over `divisor`.
Tensor divided_total(const Tensor& x, double divisor);

/// `sum`, `mean` and `sum_to`.
struct SumBackward final : NodeOf<1> {
  SumBackward(AxisSet reduced, double by) : axes(reduced), divisor(by) {}
  void backward(BackwardStep& step) override;

  AxisSet axes;
  double divisor;
};

/// Saves x.
struct ProdBackward final : NodeOf<1, 1> {
  explicit ProdBackward(AxisSet reduced) : axes(reduced) {}
  void backward(BackwardStep& step) override;

  AxisSet axes;
};

/// `max` and `min`. Saves x and the result.
struct ExtremeBackward final : NodeOf<1, 2> {
  explicit ExtremeBackward(AxisSet reduced) : axes(reduced) {}
  void backward(BackwardStep& step) override;

  AxisSet axes;
};

}  // namespace tapegrad
