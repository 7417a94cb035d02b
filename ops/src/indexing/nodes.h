// Internal interface, open to grad_ops/src/indexing/, grad_ops/src/derivatives/.
#pragma once

#include <optional>

#include <utility>

#include "autograd/src/tape/node.h"
#include "autograd/src/views/write.h"
#include "ops/src/indexing/kernels/reduce_rows.h"
#include "tensor/src/indexing/selection.h"

namespace tapegrad {

struct ReadNode final : NodeOf<1> {
  explicit ReadNode(Ref<Selection> selected) : selection(std::move(selected)) { kind = Kind::Read; }
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  void find_dependencies(PatternStep& step) override;

  Ref<Selection> selection;
  /// The axis along which the values themselves decided the positions, as in a sort.
  std::optional<int64_t> chosen_along;
};

struct AssignNode final : WriteNode {
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  void find_dependencies(PatternStep& step) override;
};

struct AddToNode final : WriteNode {
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  void find_dependencies(PatternStep& step) override;
};

/// Each is saved only if the reduction's gradients use it.
struct ReduceRowsSaved {
  SavedTensor x, values;
};

struct ReduceRowsNode final : NodeOf<2, ReduceRowsSaved> {
  explicit ReduceRowsNode(kernels::RowReduction how) : reduction(std::move(how)) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
  void find_dependencies(PatternStep& step) override;

  kernels::RowReduction reduction;
};

struct ReduceSlicesSaved {
  /// Bool, shaped like the selection. Not saved if all take part.
  SavedTensor values_take_part;
};

/// The terms that take part in an element of the result share its gradient equally.
struct ReduceSlicesNode final : NodeOf<2, ReduceSlicesSaved> {
  ReduceSlicesNode(Ref<Selection> selected, Tensor counts, bool with_x)
      : selection(std::move(selected)), terms(std::move(counts)), include_self(with_x) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  void find_dependencies(PatternStep& step) override;

  Ref<Selection> selection;
  /// How many take part. This and the mask broadcast to the result.
  Tensor terms;
  /// Undefined if all do.
  Tensor x_takes_part;
  bool include_self;
};

}  // namespace tapegrad
