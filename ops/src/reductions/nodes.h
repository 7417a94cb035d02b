// Internal interface, open to grad_ops/src/reductions/.
#pragma once

#include <vector>

#include "autograd/src/tape/node.h"
#include "tensor/src/core/layout.h"

namespace tapegrad {

/// `shape` with the reduced axes dropped, or set to one if `keepdim`.
Shape reduced_shape(const Shape& shape, AxisSet axes, bool keepdim);

std::vector<int64_t> listed_axes(AxisSet axes, int64_t rank);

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

struct NormSaved {
  SavedTensor x;
  /// A copy without history, which keeps the reduced axes.
  SavedTensor norms;
};

/// For a finite `ord` above one.
struct NormNode final : NodeOf<1, NormSaved> {
  NormNode(AxisSet reduced, double order) : axes(reduced), ord(order) {}
  void backward(BackwardStep& step) override;

  AxisSet axes;
  double ord;
};

/// `var` and `stddev`. No shift changes them, so a copy of x less any constant stands for x, with
/// its history. `stddev` also saves the norms of the deviations, unless the copy is `Raw`.
struct VarianceNode final : NodeOf<1, NormSaved> {
  /// `Rough` is centred on a mean whose rounding would show in the gradient.
  enum class Copy { Centred, Rough, Raw };

  VarianceNode(AxisSet reduced, double by, bool root, Copy kind)
      : axes(reduced), divisor(by), takes_root(root), copy(kind) {}
  void backward(BackwardStep& step) override;

  AxisSet axes;
  double divisor;
  bool takes_root;
  Copy copy;
};

struct MinMaxNode final : NodeOf<1, SavedInputAndResult> {
  explicit MinMaxNode(AxisSet reduced) : axes(reduced) {}
  void backward(BackwardStep& step) override;

  AxisSet axes;
};

}  // namespace tapegrad
