// Internal interface, open to grad_ops/src/reductions/.
#pragma once

#include <optional>
#include <vector>

#include "autograd/src/tape/node.h"
#include "ops/src/normalization/kernels/normalization.h"
#include "tensor/src/core/layout.h"

namespace tapegrad {

/// `shape` with the reduced axes dropped, or set to one if `keepdim`.
Shape reduced_shape(const Shape& shape, AxisSet axes, bool keepdim);

std::vector<int64_t> listed_axes(AxisSet axes, int64_t rank);

/// x, or a recorded transpose of it, in which the reduced axes are those from `first` to before
/// `last`. The others keep their order.
struct AxesTogether {
  Tensor x;
  int64_t first;
  int64_t last;
};
AxesTogether with_axes_together(const Tensor& x, AxisSet axes);

/// Saves x such that it may be overwritten before backward: as a copy, unless it is a 16-bit float.
void save_overwritable(SavedTensor& saved, const Tensor& x);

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

struct VarianceSaved {
  /// See `save_overwritable`.
  SavedTensor x;
  /// What `measure_sets` gave, unless x is complex or its squares have left the range.
  SavedTensor statistics;
};

/// `var` and `stddev`.
struct VarianceNode final : NodeOf<1, VarianceSaved> {
  VarianceNode(AxisSet reduced, double by, bool root, bool fitted)
      : axes(reduced), divisor(by), takes_root(root), was_quick(fitted) {}
  void backward(BackwardStep& step) override;

  AxisSet axes;
  double divisor;
  bool takes_root;
  bool was_quick;
};

/// The sets of elements that `axes` reduce, if either those or the other axes are neighbours.
std::optional<kernels::SliceSets> sets_along(const Shape& shape, AxisSet axes);

struct MinMaxNode final : NodeOf<1, SavedInputAndResult> {
  explicit MinMaxNode(AxisSet reduced) : axes(reduced) {}
  void backward(BackwardStep& step) override;

  AxisSet axes;
};

}  // namespace tapegrad
