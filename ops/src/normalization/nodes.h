// Internal interface, open to grad_ops/src/normalization/.
#pragma once

#include <vector>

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
  /// If not, backward takes the careful way too, and uses no statistics that x gave.
  bool was_quick = true;
};

/// Its statistics are [kStatistics, rows].
struct LayerNormNode final : NormalizationNode {
  LayerNormNode(double epsilon, int64_t count) : NormalizationNode(epsilon), axes(count) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
  Tensor per_sample_grad(const SampleStep& step) override;

  /// How many of the last axes are normalised.
  int64_t axes;
};

/// Its statistics are [kStatistics, C].
struct BatchNormNode final : NormalizationNode {
  BatchNormNode(double epsilon, bool own) : NormalizationNode(epsilon), training(own) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
  Tensor per_sample_grad(const SampleStep& step) override;

  bool training;
};

inline kernels::SliceSets channels_of(const Tensor& x) {
  return kernels::SliceSets::channels(kernels::slices_of(x.shape(), 1, 2));
}

/// The axes over which each of the two takes its statistics.
std::vector<int64_t> layer_norm_axes(int64_t count);
std::vector<int64_t> batch_norm_axes(const Tensor& x);

/// A tensor of [C], shaped to broadcast against the x of a batch norm. It may be undefined.
Tensor per_channel(const Tensor& values, const Tensor& x);

/// `(x - mean) / sqrt(variance + eps)`, whose divisor is `2^exponents / scale`.
struct Standardized {
  Tensor values;
  Tensor scale;
  Tensor exponents;
};

/// The careful formula, in recorded ops.
Standardized standardized(const Tensor& x, const Axes& axes, double eps);

}  // namespace tapegrad
