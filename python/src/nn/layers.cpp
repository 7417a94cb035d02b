// The constructors of the built-in layers, and the losses and initialisers.

#include <tapegrad/nn/attention.h>
#include <tapegrad/nn/init.h>
#include <tapegrad/nn/layers.h>
#include <tapegrad/nn/losses.h>
#include <tapegrad/nn/normalization.h>
#include <tapegrad/nn/recurrent.h>

#include "python/src/binding/binder.h"
#include "python/src/nn/modules.h"

namespace tapegrad::python {

using nn::init::FanMode;

template <>
inline constexpr const char* kTakes<FanMode> = "FanMode";

FanMode read(Argument argument, As<FanMode>) {
  return static_cast<FanMode>(read_choice(argument, {"fan_in", "fan_out"}));
}

namespace {

template <class Layer>
NativeModule native(Layer layer) {
  const auto owned = std::make_shared<Layer>(std::move(layer));
  NativeModule result{owned};
  if constexpr (requires { owned->weight; }) result.slots["weight"] = &owned->weight;
  if constexpr (requires { owned->bias; }) result.slots["bias"] = &owned->bias;
  if constexpr (std::is_same_v<Layer, nn::BatchNorm>) {
    result.slots["running_mean"] = &owned->running_mean;
    result.slots["running_var"] = &owned->running_var;
    result.slots["num_batches_tracked"] = &owned->num_batches_tracked;
  }
  if constexpr (std::is_same_v<Layer, nn::MultiheadAttention>) {
    result.slots["in_proj_weight"] = &owned->in_proj_weight;
    result.slots["in_proj_bias"] = &owned->in_proj_bias;
  }
  return result;
}

template <class Layer>
NativeModule recurrent(int64_t input_size, int64_t hidden_size, int64_t num_layers, bool bias,
                       bool batch_first, double dropout, bool bidirectional) {
  return native(
      Layer(input_size, hidden_size, {num_layers, bias, batch_first, dropout, bidirectional}));
}

void bind_constructors(const Binder& bind) {
  bind.function(
      "linear_layer(in_features, out_features, bias)", "",
      [](int64_t in, int64_t out, bool bias) { return native(nn::Linear(in, out, {bias})); });
  bind.function("embedding_layer(num_embeddings, embedding_dim, padding_idx=None)", "",
                [](int64_t count, int64_t width, std::optional<int64_t> padding_idx) {
                  return native(nn::Embedding(count, width, {padding_idx}));
                });
  bind.function(
      "conv2d_layer(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, "
      "bias)",
      "",
      [](int64_t in, int64_t out, Size2d kernel, Size2d stride, Size2d padding, Size2d dilation,
         int64_t groups, bool bias) {
        return native(nn::Conv2d(in, out, kernel, {stride, padding, dilation, groups, bias}));
      });
  bind.function("dropout_layer(p)", "", [](double p) { return native(nn::Dropout(p)); });
  bind.function("layer_norm_layer(normalized_shape, eps, elementwise_affine, bias)", "",
                [](const Shape& shape, double eps, bool affine, bool bias) {
                  return native(nn::LayerNorm(shape, {eps, affine, bias}));
                });
  bind.function("batch_norm_layer(num_features, eps, momentum, affine, track_running_stats)", "",
                [](int64_t features, double eps, double momentum, bool affine, bool track) {
                  return native(nn::BatchNorm(features, {eps, momentum, affine, track}));
                });
  bind.function(
      "attention_layer(embed_dim, num_heads, bias, batch_first, is_causal)", "",
      [](int64_t width, int64_t heads, bool bias, bool batch_first, bool is_causal) {
        return native(nn::MultiheadAttention(width, heads, {bias, batch_first, is_causal}));
      });
  bind.function(
      "gru_layer(input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional)",
      "", recurrent<nn::GRU>);
  bind.function(
      "lstm_layer(input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional)",
      "", recurrent<nn::LSTM>);
  bind.function("dropout(x, p=0.5, training=True)",
                "Zeroes each element with probability p, and scales the rest by 1 / (1 - p).",
                nn::dropout);
}

void bind_losses(const Binder& bind) {
  bind.function(
      "mse_loss(input, target, reduction='mean')", "abs(input - target) ** 2.",
      [](In input, In target, Reduction how) { return nn::mse_loss(input, target, {how}); });
  bind.function(
      "l1_loss(input, target, reduction='mean')", "abs(input - target).",
      [](In input, In target, Reduction how) { return nn::l1_loss(input, target, {how}); });
  bind.function("smooth_l1_loss(input, target, reduction='mean', beta=1.0)",
                "For a distance d: d**2 / (2 * beta) below beta, else d - beta / 2.",
                [](In input, In target, Reduction how, double beta) {
                  return nn::smooth_l1_loss(input, target, {how, beta});
                });
  bind.function("huber_loss(input, target, reduction='mean', delta=1.0)",
                "For a distance d: d**2 / 2 below delta, else delta * (d - delta / 2).",
                [](In input, In target, Reduction how, double delta) {
                  return nn::huber_loss(input, target, {how, delta});
                });
  bind.function("nll_loss(input, target, reduction='mean', ignore_index=-100, weight=None)",
                "Minus the log-probability at each label.",
                [](In input, In target, Reduction how, int64_t ignore_index, Maybe weight) {
                  return nn::nll_loss(input, target, {how, ignore_index, or_undefined(weight)});
                });
  bind.function("binary_cross_entropy(input, target, reduction='mean', weight=None)",
                "-target * log(input) - (1 - target) * log(1 - input).",
                [](In input, In target, Reduction how, Maybe weight) {
                  return nn::binary_cross_entropy(input, target, {how, or_undefined(weight)});
                });
  bind.function(
      "binary_cross_entropy_with_logits(input, target, reduction='mean', weight=None, "
      "pos_weight=None)",
      "binary_cross_entropy of sigmoid(input), without underflow.",
      [](In input, In target, Reduction how, Maybe weight, Maybe pos_weight) {
        return nn::binary_cross_entropy_with_logits(
            input, target, {how, or_undefined(weight), or_undefined(pos_weight)});
      });
  bind.function("kl_div(input, target, reduction='mean', log_target=False)",
                "target * (log(target) - input), for log-probabilities input.",
                [](In input, In target, Reduction how, bool log_target) {
                  return nn::kl_div(input, target, {how, log_target});
                });
}

void bind_initialisers(const Binder& bind) {
  namespace init = nn::init;
  bind.function("constant_(x, value)", "Refills x with one value.", init::constant_);
  bind.function("zeros_(x)", "Refills x with zeros.", init::zeros_);
  bind.function("ones_(x)", "Refills x with ones.", init::ones_);
  bind.function("uniform_(x, low=0.0, high=1.0)", "Refills x uniformly.", init::uniform_);
  bind.function("normal_(x, mean=0.0, stddev=1.0)", "Refills x normally.", init::normal_);
  const char* xavier = "Refills x with variance gain**2 * 2 / (fan_in + fan_out).";
  bind.function("xavier_uniform_(x, gain=1.0)", xavier, init::xavier_uniform_);
  bind.function("xavier_normal_(x, gain=1.0)", xavier, init::xavier_normal_);
  const char* kaiming = "Refills x with variance 2 / ((1 + a**2) * fan).";
  bind.function("kaiming_uniform_(x, a=0.0, mode='fan_in')", kaiming,
                [](In x, double a, FanMode mode, CallSite site) {
                  return init::kaiming_uniform_(x, {a, mode}, site);
                });
  bind.function("kaiming_normal_(x, a=0.0, mode='fan_in')", kaiming,
                [](In x, double a, FanMode mode, CallSite site) {
                  return init::kaiming_normal_(x, {a, mode}, site);
                });
  bind.function("orthogonal_(x, gain=1.0)",
                "Refills x with a random orthogonal matrix, times gain.", init::orthogonal_);
}

}  // namespace

void bind_layers(const nb::module_& module) {
  const Binder bind(module, {});
  bind_constructors(bind);
  bind_losses(bind);
  bind_initialisers(bind);
}

}  // namespace tapegrad::python
