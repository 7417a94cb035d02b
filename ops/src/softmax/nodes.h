// Internal interface, open to grad_ops/src/softmax/.
#pragma once

#include "autograd/src/tape/node.h"
#include "ops/src/common/node_bases.h"

namespace tapegrad {

/// `softmax` and `log_softmax`. It saves the result, unless that is a 16-bit float: then too few
/// digits are left in it, so it saves x, and backward computes the result again.
struct SoftmaxNode final : NodeOf<1, SavedInputAndResult> {
  SoftmaxNode(int64_t along, bool log) : axis(along), logarithmic(log) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;

  int64_t axis;
  bool logarithmic;
};

/// `log_softmax` of a floating x, as a result in its compute dtype.
Tensor unrounded_log_softmax(const Tensor& x, int64_t axis);

struct CrossEntropySaved {
  SavedTensor logits, labels;
  /// [2, samples]: their `ExponentialSums`.
  SavedTensor sums;
};

/// The loss of each sample, in the compute dtype.
struct CrossEntropyNode final : Reducing<NodeOf<1, CrossEntropySaved>> {
  CrossEntropyNode(int64_t ignored, double smoothed) : ignore_index(ignored), smoothing(smoothed) {}
  void backward(BackwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;

  int64_t ignore_index;
  double smoothing;
};

inline int64_t class_axis_of(const Tensor& logits) { return logits.ndim() > 1 ? 1 : 0; }

struct LogSumExpSaved {
  /// x itself if it is a 16-bit float, else a copy with its history.
  SavedTensor x;
  /// [2, slices]: their `ExponentialSums`.
  SavedTensor sums;
};

/// Of real numbers, over the axes from `first` to before `last`.
struct LogSumExpNode final : Reducing<NodeOf<1, LogSumExpSaved>> {
  LogSumExpNode(int64_t from, int64_t to) : first(from), last(to) {}
  void backward(BackwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;

  int64_t first;
  int64_t last;
};

}  // namespace tapegrad
