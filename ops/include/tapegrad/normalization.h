#pragma once

#include <tapegrad/tensor.h>

#include <optional>

// Layer, batch and group norms give `(x - mean) / sqrt(variance + eps) * weight + bias`. A weight
// or a bias may be undefined.
namespace tapegrad {

struct LayerNormOptions {
  double eps = 1e-5;
};

/// Normalises over the last axes of x, whose sizes are `normalized_shape`. Weight and bias have
/// that shape.
Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, const LayerNormOptions& options = {});

struct BatchNormOptions {
  /// Uses the batch's statistics, and moves the running ones, if defined, towards them in place.
  bool training = false;
  /// The batch's weight in the new running statistics.
  double momentum = 0.1;
  double eps = 1e-5;
};

/// Normalises each channel of x [N, C, ...] over the other axes. The other tensors are [C]. The
/// running statistics must not require grad; in training both may be undefined.
Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight = {}, const Tensor& bias = {},
                  const BatchNormOptions& options = {}, CallSite site = CallSite::here());

struct GroupNormOptions {
  double eps = 1e-5;
};

/// Normalises each sample of x [N, C, ...] over each of `num_groups` equal runs of channels. Weight
/// and bias are [C].
Tensor group_norm(const Tensor& x, int64_t num_groups, const Tensor& weight = {},
                  const Tensor& bias = {}, const GroupNormOptions& options = {});

struct RMSNormOptions {
  /// By default the machine epsilon of Float64 for an x of that dtype, else of Float32.
  std::optional<double> eps = std::nullopt;
};

/// `x / sqrt(mean(x^2) + eps) * weight`, over the last axes as in `layer_norm`.
Tensor rms_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight = {},
                const RMSNormOptions& options = {});

struct NormalizeOptions {
  /// The `ord` of `norm`.
  double p = 2;
  /// One axis or several.
  Axes axis = 1;
  double eps = 1e-12;
};

/// `x / max(norm(x), eps)`.
Tensor normalize(const Tensor& x, const NormalizeOptions& options = {});

struct CosineSimilarityOptions {
  /// Of the shape that the operands broadcast to.
  int64_t axis = 1;
  double eps = 1e-8;
};

/// `sum(x1 * x2) / (max(norm(x1), eps) * max(norm(x2), eps))` along an axis.
Tensor cosine_similarity(const Tensor& x1, const Tensor& x2,
                         const CosineSimilarityOptions& options = {});

}  // namespace tapegrad
