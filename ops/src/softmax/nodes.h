// Internal interface, open to grad_ops/src/softmax/.
#pragma once

#include "autograd/src/tape/node.h"

namespace tapegrad {

/// `softmax` and `log_softmax`.
struct SoftmaxNode final : NodeOf<1, SavedResult> {
  SoftmaxNode(int64_t along, bool log, bool dominated)
      : axis(along), logarithmic(log), has_dominant_share(dominated) {}
  void backward(BackwardStep& step) override;

  int64_t axis;
  bool logarithmic;
  bool has_dominant_share;
};

struct CrossEntropySaved {
  SavedTensor logits, labels;
};

/// The loss of each sample, with the classes on the last axis.
struct CrossEntropyNode final : NodeOf<1, CrossEntropySaved> {
  explicit CrossEntropyNode(int64_t ignored) : ignore_index(ignored) {}
  void backward(BackwardStep& step) override;

  int64_t ignore_index;
};

}  // namespace tapegrad
