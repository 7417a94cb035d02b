#pragma once

#include <tapegrad/nn/module.h>

#include <optional>

namespace tapegrad::nn {

struct LayerNormOptions {
  double eps = 1e-5;
  /// Learns a weight and, if `bias` is set, a bias.
  bool elementwise_affine = true;
  bool bias = true;
};

/// `layer_norm` over the last axes, whose sizes are `normalized_shape`.
class LayerNorm : public Layer {
 public:
  explicit LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options = {});
  explicit LayerNorm(std::initializer_list<detail::Integer> normalized_shape,
                     const LayerNormOptions& options = {})
      : LayerNorm(Shape(normalized_shape), options) {}
  explicit LayerNorm(int64_t size, const LayerNormOptions& options = {})
      : LayerNorm(Shape{size}, options) {}
  Tensor forward(const Tensor& x) override;

  Tensor& weight;
  Tensor& bias;

 private:
  Shape normalized_shape_;
  double eps_;
};

struct RMSNormOptions {
  /// By default that of `rms_norm`, which depends on the input's dtype.
  std::optional<double> eps = std::nullopt;
  /// Learns a weight.
  bool elementwise_affine = true;
};

/// `rms_norm` over the last axes, whose sizes are `normalized_shape`.
class RMSNorm : public Layer {
 public:
  explicit RMSNorm(const Shape& normalized_shape, const RMSNormOptions& options = {});
  explicit RMSNorm(std::initializer_list<detail::Integer> normalized_shape,
                   const RMSNormOptions& options = {})
      : RMSNorm(Shape(normalized_shape), options) {}
  explicit RMSNorm(int64_t size, const RMSNormOptions& options = {})
      : RMSNorm(Shape{size}, options) {}
  Tensor forward(const Tensor& x) override;

  Tensor& weight;

 private:
  Shape normalized_shape_;
  std::optional<double> eps_;
};

struct GroupNormOptions {
  double eps = 1e-5;
  /// Learns a weight and, if `bias` is set, a bias.
  bool affine = true;
  bool bias = true;
};

/// `group_norm` of [N, num_channels, ...].
class GroupNorm : public Layer {
 public:
  GroupNorm(int64_t num_groups, int64_t num_channels, const GroupNormOptions& options = {});
  Tensor forward(const Tensor& x) override;

  Tensor& weight;
  Tensor& bias;

 private:
  int64_t num_groups_;
  double eps_;
};

struct BatchNormOptions {
  double eps = 1e-5;
  /// The weight of the batch in the running statistics' moving average.
  double momentum = 0.1;
  /// Learns a weight and a bias.
  bool affine = true;
  /// Keeps running statistics for eval mode. Otherwise the batch's are always used.
  bool track_running_stats = true;
};

/// `batch_norm` of [N, num_features, ...], with the batch's statistics in training mode.
class BatchNorm : public Layer {
 public:
  explicit BatchNorm(int64_t num_features, const BatchNormOptions& options = {});
  Tensor forward(const Tensor& x) override;

  Tensor& weight;
  Tensor& bias;
  Tensor& running_mean;
  Tensor& running_var;
  Tensor& num_batches_tracked;

 private:
  BatchNormOptions options_;
};

/// PyTorch has a class for each rank; one serves here.
using BatchNorm1d = BatchNorm;
using BatchNorm2d = BatchNorm;

}  // namespace tapegrad::nn
