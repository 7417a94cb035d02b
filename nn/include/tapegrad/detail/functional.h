#pragma once

#include <tapegrad/nn/attention.h>
#include <tapegrad/nn/normalization.h>
#include <tapegrad/nn/recurrent.h>

#include <functional>

// The forward passes of the layers that are more than one op, for the C++ and the Python layers.
// Python may change any weight or option between calls, so each call checks them.
namespace tapegrad::detail {

/// `batch_norm`, and the count of batches. Both are written, or neither.
Tensor batch_norm_forward(const Tensor& x, const Tensor& weight, const Tensor& bias,
                          const Tensor& running_mean, const Tensor& running_var,
                          const Tensor& num_batches_tracked, const nn::BatchNormOptions& options,
                          bool training, CallSite site);

/// `out_proj` runs as part of this op, for errors and the profiler.
Tensor attention_forward(const Tensor& query, const Tensor& key, const Tensor& value,
                         const nn::AttentionMasks& masks, const Tensor& in_proj_weight,
                         const Tensor& in_proj_bias,
                         const std::function<Tensor(const Tensor&)>& out_proj, int64_t num_heads,
                         const nn::MultiheadAttentionOptions& options);

/// `weights` has the layer's parameters by name. Biases may be missing.
nn::GRUResult gru_forward(const Tensor& x, const Tensor& h_0, const TensorMap& weights,
                          const nn::RecurrentOptions& options, bool training);
nn::LSTMResult lstm_forward(const Tensor& x, const Tensor& h_0, const Tensor& c_0,
                            const TensorMap& weights, const nn::RecurrentOptions& options,
                            bool training);

}  // namespace tapegrad::detail
