// Internal interface, open to grad_ops/src/normalization/.
#pragma once

#include "autograd/src/tape/node.h"
#include "ops/src/normalization/kernels/normalization.h"
#include "tensor/src/core/layout.h"

namespace tapegrad {

struct NormalizationSaved {
  SavedTensor x, statistics;
  /// Only if there is one and x is tracked.
  SavedTensor weight;
};

struct NormalizationNode : NodeOf<3, NormalizationSaved> {
  enum Input { kX, kWeight, kBias };

  explicit NormalizationNode(double epsilon) : eps(epsilon) {}

  double eps;
};

/// Its statistics are [rows, 2]: the mean and the reciprocal standard deviation.
struct LayerNormNode final : NormalizationNode {
  LayerNormNode(double epsilon, int64_t count) : NormalizationNode(epsilon), axes(count) {}
  void backward(BackwardStep& step) override;

  /// How many of the last axes are normalised.
  int64_t axes;
};

/// Its statistics are [2, C].
struct BatchNormNode final : NormalizationNode {
  BatchNormNode(double epsilon, bool own) : NormalizationNode(epsilon), training(own) {}
  void backward(BackwardStep& step) override;

  bool training;
};

inline kernels::Channels channels_of(const Tensor& x) {
  return {x.size(0), x.size(1), subshape(x.shape(), 2, x.ndim()).numel()};
}

/// How many rows of a layer norm to take through all its passes while they are in the cache.
inline int64_t layer_norm_band(int64_t length) { return 1 + 2048 / length; }

}  // namespace tapegrad
