#pragma once

#include <tapegrad/tensor.h>

// Both ops give `(x - mean) / sqrt(variance + eps) * weight + bias`. Weight and bias may each be
// undefined.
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

}  // namespace tapegrad
