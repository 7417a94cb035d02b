#include <tapegrad/creation.h>
#include <tapegrad/detail/functional.h>
#include <tapegrad/maths.h>
#include <tapegrad/nn/normalization.h>
#include <tapegrad/normalization.h>

#include "nn/src/checks.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/write_tracking/access_watcher.h"
#include "tensor/src/write_tracking/write_batch.h"

namespace tapegrad::nn {

LayerNorm::LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options)
    : weight(register_parameter("weight", {})),
      bias(register_parameter("bias", {})),
      normalized_shape_(normalized_shape),
      eps_(options.eps) {
  const OpScope scope("LayerNorm");
  check_not_negative("eps", options.eps);
  for (const int64_t size : normalized_shape) check_size("a size of normalized_shape", size);
  if (!options.elementwise_affine) return;
  weight = ones(normalized_shape).requires_grad_();
  if (options.bias) bias = zeros(normalized_shape).requires_grad_();
}

Tensor LayerNorm::forward(const Tensor& x) {
  return layer_norm(x, normalized_shape_, weight, bias, {.eps = eps_});
}

RMSNorm::RMSNorm(const Shape& normalized_shape, const RMSNormOptions& options)
    : weight(register_parameter("weight", {})),
      normalized_shape_(normalized_shape),
      eps_(options.eps) {
  const OpScope scope("RMSNorm");
  if (options.eps) check_not_negative("eps", *options.eps);
  for (const int64_t size : normalized_shape) check_size("a size of normalized_shape", size);
  if (options.elementwise_affine) weight = ones(normalized_shape).requires_grad_();
}

Tensor RMSNorm::forward(const Tensor& x) {
  return rms_norm(x, normalized_shape_, weight, {.eps = eps_});
}

GroupNorm::GroupNorm(int64_t num_groups, int64_t num_channels, const GroupNormOptions& options)
    : weight(register_parameter("weight", {})),
      bias(register_parameter("bias", {})),
      num_groups_(num_groups),
      eps_(options.eps) {
  const OpScope scope("GroupNorm");
  const Shape shape = {check_size("num_channels", num_channels)};
  if (num_channels % check_size("num_groups", num_groups, 1) != 0) {
    fail<ShapeError>("num_groups is ", num_groups, "; it needs to divide num_channels, ",
                     num_channels);
  }
  check_not_negative("eps", options.eps);
  if (!options.affine) return;
  weight = ones(shape).requires_grad_();
  if (options.bias) bias = zeros(shape).requires_grad_();
}

Tensor GroupNorm::forward(const Tensor& x) {
  return group_norm(x, num_groups_, weight, bias, {.eps = eps_});
}

BatchNorm::BatchNorm(int64_t num_features, const BatchNormOptions& options)
    : weight(register_parameter("weight", {})),
      bias(register_parameter("bias", {})),
      running_mean(register_buffer("running_mean", {})),
      running_var(register_buffer("running_var", {})),
      num_batches_tracked(register_buffer("num_batches_tracked", {})),
      options_(options) {
  const OpScope scope("BatchNorm");
  const Shape shape = {check_size("num_features", num_features)};
  check_not_negative("eps", options.eps);
  check_probability("momentum", options.momentum);
  if (options.affine) {
    weight = ones(shape).requires_grad_();
    bias = zeros(shape).requires_grad_();
  }
  if (options.track_running_stats) {
    running_mean = zeros(shape);
    running_var = ones(shape);
    num_batches_tracked = zeros({}, DType::Int64);
  }
}

Tensor BatchNorm::forward(const Tensor& x) {
  return detail::batch_norm_forward(x, weight, bias, running_mean, running_var, num_batches_tracked,
                                    options_, is_training(), CallSite::here());
}

}  // namespace tapegrad::nn

namespace tapegrad::detail {

Tensor batch_norm_forward(const Tensor& x, const Tensor& weight, const Tensor& bias,
                          const Tensor& running_mean, const Tensor& running_var,
                          const Tensor& num_batches_tracked, const nn::BatchNormOptions& options,
                          bool training, CallSite site) {
  const bool tracks = options.track_running_stats;
  const BatchNormOptions op_options = {
      .training = training || !tracks, .momentum = options.momentum, .eps = options.eps};
  // A layer that has stopped tracking leaves its statistics as they are.
  if (!tracks && num_batches_tracked.defined()) {
    return batch_norm(x, {}, {}, weight, bias, op_options, site);
  }
  // The count's write is prepared first, so that it cannot fail once the statistics are updated.
  WriteBatch count(site);
  if (training && tracks) {
    if (!num_batches_tracked.defined()) {
      throw ValueError(
          "BatchNorm: track_running_stats is set, but there is no num_batches_tracked; construct "
          "the layer with track_running_stats");
    }
    change_once(num_batches_tracked,
                [&] { count.add_copy(num_batches_tracked, num_batches_tracked + 1); });
  }
  Tensor y = batch_norm(x, running_mean, running_var, weight, bias, op_options, site);
  count.commit();
  return y;
}

}  // namespace tapegrad::detail
