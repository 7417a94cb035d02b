#pragma once

#include "autograd/src/tape/node.h"

namespace tapegrad {

/// `softmax` and `log_softmax`. Saves the result.
struct SoftmaxBackward final : NodeOf<1, 1> {
  SoftmaxBackward(int64_t along, bool log) : axis(along), logarithmic(log) {}
  void backward(BackwardStep& step) override;

  int64_t axis;
  bool logarithmic;
};

/// The loss of each sample, with the classes on the last axis. Saves the logits and labels.
struct CrossEntropyBackward final : NodeOf<1, 2> {
  explicit CrossEntropyBackward(int64_t ignored) : ignore_index(ignored) {}
  void backward(BackwardStep& step) override;

  int64_t ignore_index;
};

}  // namespace tapegrad
