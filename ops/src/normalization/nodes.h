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

/// The ops that normalise over the last axes. `Rms` takes the mean to be zero. For `Group`, x is
/// [N, groups, channels of a group, plane], and the parameters broadcast along the planes.
enum class RowNorm { Layer, Rms, Group };

/// Its statistics are [kStatistics, rows].
struct LayerNormNode final : NormalizationNode {
  LayerNormNode(double epsilon, int64_t count, RowNorm which)
      : NormalizationNode(epsilon), axes(count), op(which) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
  Tensor per_sample_grad(const SampleStep& step) override;

  /// How many of the last axes are normalised.
  int64_t axes;
  RowNorm op;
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

/// The kernels of a batch norm serve a group norm too, with each plane of x as a channel.
inline kernels::SliceSets planes_of(const Tensor& x) {
  return kernels::SliceSets::each_of(kernels::slices_of(x.shape(), 3, 4));
}

/// The statistics, or a parameter that may be undefined, with contiguous values for those planes.
Tensor statistics_of_planes(const Tensor& statistics, const Tensor& x);
Tensor parameter_of_planes(const Tensor& parameter, const Tensor& x);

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

/// The careful formula, in recorded ops. Unless it `centres`, the mean is taken to be zero.
Standardized standardized(const Tensor& x, const Axes& axes, double eps, bool centres = true);

}  // namespace tapegrad
