// Internal interface, open to grad_ops/src/reductions/.
#pragma once

#include "autograd/src/tape/node.h"
#include "tensor/src/core/layout.h"

namespace tapegrad {

/// `shape` with the reduced axes dropped, or set to one if `keepdim`.
Shape reduced_shape(const Shape& shape, AxisSet axes, bool keepdim);

/// The recorded sum of all elements of a floating x, divided by `divisor`.
Tensor divided_total(const Tensor& x, double divisor);

/// `sum`, `mean` and `sum_to`.
struct SumNode final : NodeOf<1> {
  SumNode(AxisSet reduced, double by) : axes(reduced), divisor(by) {}
  void backward(BackwardStep& step) override;

  AxisSet axes;
  double divisor;
};

struct ProdNode final : NodeOf<1, SavedInput> {
  explicit ProdNode(AxisSet reduced) : axes(reduced) {}
  void backward(BackwardStep& step) override;

  AxisSet axes;
};

struct MinMaxNode final : NodeOf<1, SavedInputAndResult> {
  explicit MinMaxNode(AxisSet reduced) : axes(reduced) {}
  void backward(BackwardStep& step) override;

  AxisSet axes;
};

}  // namespace tapegrad
