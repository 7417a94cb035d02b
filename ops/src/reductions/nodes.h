// Internal interface, open to grad_ops/src/reductions/.
#pragma once

#include <optional>
#include <vector>

#include "autograd/src/tape/node.h"
#include "ops/src/common/node_bases.h"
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

/// `norm`, whose sum may be left in a wider dtype than x's.
Tensor unrounded_norm(const Tensor& x, const Axes& axes, double ord, bool keepdim);

/// A norm of a finite, negative `ord` is `least * factor`, where both keep the reduced axes. No
/// power of the `ratios` of the least magnitude to each can overflow. Only `least` has no history.
struct NegativeNorm {
  Tensor least;
  Tensor ratios;
  Tensor factor;
};
NegativeNorm negative_norm(const Tensor& x, const Axes& axes, double ord);

/// The base of a reduction along axes.
template <class Saved = void>
struct ReductionNode : Reducing<NodeOf<1, Saved>> {
  explicit ReductionNode(AxisSet reduced) : axes(reduced) {}
  Coupling coupling(int64_t /*input*/, const Shape& operand) const final {
    return Coupling().align(operand, reduced_shape(operand, axes, true));
  }

  AxisSet axes;
};

/// `sum`, `mean` and `sum_to`.
struct SumNode final : ReductionNode<> {
  SumNode(AxisSet reduced, double by) : ReductionNode(reduced), divisor(by) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;

  double divisor;
};

struct ProdNode final : ReductionNode<SavedInput> {
  using ReductionNode::ReductionNode;
  void backward(BackwardStep& step) override;
};

struct NormSaved {
  SavedTensor x;
  /// A copy without history, which keeps the reduced axes.
  SavedTensor norms;
};

/// For a finite `ord` above one or below zero.
struct NormNode final : ReductionNode<NormSaved> {
  NormNode(AxisSet reduced, double order) : ReductionNode(reduced), ord(order) {}
  void backward(BackwardStep& step) override;

  double ord;
};

struct VarianceSaved {
  /// See `save_overwritable`.
  SavedTensor x;
  /// What `measure_sets` gave, unless x is complex or its squares have left the range.
  SavedTensor statistics;
};

/// `var` and `stddev`.
struct VarianceNode final : ReductionNode<VarianceSaved> {
  VarianceNode(AxisSet reduced, double by, bool root, bool fitted)
      : ReductionNode(reduced), divisor(by), takes_root(root), was_quick(fitted) {}
  void backward(BackwardStep& step) override;

  double divisor;
  bool takes_root;
  bool was_quick;
};

/// The sets of elements that `axes` reduce, if either those or the other axes are neighbours.
std::optional<kernels::SliceSets> sets_along(const Shape& shape, AxisSet axes);

struct MinMaxNode final : ReductionNode<SavedInputAndResult> {
  using ReductionNode::ReductionNode;
  void backward(BackwardStep& step) override;
};

}  // namespace tapegrad
