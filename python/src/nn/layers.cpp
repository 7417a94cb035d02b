// The initial tensors and the forward passes of Python's layers.

#include <tapegrad/detail/functional.h>
#include <tapegrad/indexing.h>
#include <tapegrad/linalg.h>
#include <tapegrad/nn/layers.h>
#include <tapegrad/normalization.h>

#include <optional>

#include "python/src/binding/binder.h"
#include "python/src/binding/convolution_calls.h"

namespace tapegrad::python {

/// A new layer's parameters and then its buffers, in the order of registration.
struct InitialTensors {
  nn::NamedTensors named;
};

template <>
inline constexpr const char* kGives<InitialTensors> = "dict[str, Tensor]";

nb::object to_python(const InitialTensors& tensors) {
  nb::dict dictionary;
  for (const auto& [name, x] : tensors.named) dictionary[to_python(name)] = to_python(x);
  return dictionary;
}

namespace {

/// The weights come singly, or as the items of a list or a dictionary.
bool has_double_weights(const Call& call) {
  const auto is_double = [](nb::handle object) {
    const Tensor* x = tensor_in(object);
    return x != nullptr && x->dtype() == DType::Float64;
  };
  for (const nb::handle argument : call.arguments) {
    if (is_double(argument)) return true;
    const bool is_dict = PyDict_Check(argument.ptr());
    if (!is_dict && !PyList_Check(argument.ptr()) && !PyTuple_Check(argument.ptr())) continue;
    for (const nb::handle item : is_dict ? argument.attr("values")() : nb::borrow(argument)) {
      if (is_double(item)) return true;
    }
  }
  return false;
}

}  // namespace

/// The `x` of a layer's `forward(x)`. It is read by itself, so a list of floats has the default
/// dtype unless the weights are Float64.
struct LayerInput : Tensor {};

template <>
inline constexpr const char* kTakes<LayerInput> = "TensorLike";

LayerInput read(Argument argument, As<LayerInput>) {
  if (const Tensor* x = tensor_in(argument.value)) return {*x};
  const Function forward = {.name = "forward", .parameters = {"x"}};
  Call call{forward, {&argument.value, 1}};
  call.reads_doubles = has_double_weights(argument.call);
  return {read(Argument{call, 0, argument.value}, As<Tensor>())};
}

/// One of several inputs of a layer, whose floats follow the others' or Float64 weights.
struct LayerOperand : Tensor {};

template <>
inline constexpr const char* kTakes<LayerOperand> = "TensorLike";

LayerOperand read(Argument argument, As<LayerOperand>) {
  if (tensor_in(argument.value) == nullptr) {
    argument.call.reads_doubles = has_double_weights(argument.call);
  }
  return {read(argument, As<Tensor>())};
}

/// A list of a layer's tensors, in which None becomes an undefined one.
struct LayerTensors : Tensors {};

template <>
inline constexpr const char* kTakes<LayerTensors> = "Iterable[Tensor | None]";

LayerTensors read(Argument argument, As<LayerTensors>) {
  LayerTensors tensors;
  for (const nb::handle item : read_items(argument, "a list of tensors")) {
    tensors.push_back(item.is_none() ? OwnTensor() : read(argument.item(item), As<OwnTensor>()));
  }
  return tensors;
}

namespace {

using Sequence = const LayerOperand&;
using InitialState = const std::optional<LayerOperand>&;

InitialTensors tensors_of(const nn::Module& layer) {
  InitialTensors tensors = {layer.named_parameters()};
  for (auto& buffer : layer.named_buffers()) tensors.named.push_back(std::move(buffer));
  return tensors;
}

template <class Layer>
InitialTensors recurrent_tensors(int64_t input_size, int64_t hidden_size, int64_t num_layers,
                                 bool bias, bool batch_first, double dropout, bool bidirectional) {
  return tensors_of(
      Layer(input_size, hidden_size, {num_layers, bias, batch_first, dropout, bidirectional}));
}

/// Each constructs the C++ layer, for its checks and initial values, and keeps only the tensors.
void bind_initial_tensors(const Binder& bind) {
  bind.function(
      "linear_layer(in_features, out_features, bias)", "",
      [](int64_t in, int64_t out, bool bias) { return tensors_of(nn::Linear(in, out, {bias})); });
  bind.function("embedding_layer(num_embeddings, embedding_dim, padding_idx=None)", "",
                [](int64_t count, int64_t width, std::optional<int64_t> padding_idx) {
                  return tensors_of(nn::Embedding(count, width, {padding_idx}));
                });
  bind.function(
      "embedding_bag_layer(num_embeddings, embedding_dim, reduce, padding_idx=None)", "",
      [](int64_t count, int64_t width, Reduce reduce, std::optional<int64_t> padding_idx) {
        return tensors_of(nn::EmbeddingBag(count, width, {reduce, padding_idx}));
      });
  bind.function("dropout_layer(p)", "", [](double p) { return tensors_of(nn::Dropout(p)); });
  bind.function("layer_norm_layer(normalized_shape, eps, elementwise_affine, bias)", "",
                [](const Shape& shape, double eps, bool affine, bool bias) {
                  return tensors_of(nn::LayerNorm(shape, {eps, affine, bias}));
                });
  bind.function("rms_norm_layer(normalized_shape, eps: float | None, elementwise_affine)", "",
                [](const Shape& shape, std::optional<double> eps, bool affine) {
                  return tensors_of(nn::RMSNorm(shape, {eps, affine}));
                });
  bind.function("group_norm_layer(num_groups, num_channels, eps, affine, bias)", "",
                [](int64_t groups, int64_t channels, double eps, bool affine, bool bias) {
                  return tensors_of(nn::GroupNorm(groups, channels, {eps, affine, bias}));
                });
  bind.function("batch_norm_layer(num_features, eps, momentum, affine, track_running_stats)", "",
                [](int64_t features, double eps, double momentum, bool affine, bool track) {
                  return tensors_of(nn::BatchNorm(features, {eps, momentum, affine, track}));
                });
  bind.function(
      "attention_layer(embed_dim, num_heads, bias, batch_first, is_causal)", "",
      [](int64_t width, int64_t heads, bool bias, bool batch_first, bool is_causal) {
        return tensors_of(nn::MultiheadAttention(width, heads, {bias, batch_first, is_causal}));
      });
  bind.function(
      "gru_layer(input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional)",
      "", recurrent_tensors<nn::GRU>);
  bind.function(
      "lstm_layer(input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional)",
      "", recurrent_tensors<nn::LSTM>);
}

/// These differ from the public ops in their LayerInput, and in always releasing the GIL.
void bind_single_op_forwards(const Binder& bind) {
  bind.long_function("_linear(x, weight, bias=None)", "",
                     [](const LayerInput& x, In weight, Maybe bias) {
                       return linear(x, weight, or_undefined(bias));
                     });
  bind.long_function("_embedding(x, weight, padding_idx=None)", "",
                     [](const LayerInput& x, In weight, std::optional<int64_t> padding_idx) {
                       return embedding(x, weight, {padding_idx});
                     });
  bind.long_function(
      "_dropout(x, training, p)", "",
      [](const LayerInput& x, bool training, double p) { return nn::dropout(x, p, training); });
  bind.long_function(
      "_layer_norm(x, weight: Tensor | None, bias: Tensor | None, normalized_shape, eps)", "",
      [](const LayerInput& x, Maybe weight, Maybe bias, const Shape& shape, double eps) {
        return layer_norm(x, shape, or_undefined(weight), or_undefined(bias), {eps});
      });
  bind.long_function(
      "_rms_norm(x, weight: Tensor | None, normalized_shape, eps: float | None)", "",
      [](const LayerInput& x, Maybe weight, const Shape& shape, std::optional<double> eps) {
        return rms_norm(x, shape, or_undefined(weight), {eps});
      });
  bind.long_function(
      "_group_norm(x, weight: Tensor | None, bias: Tensor | None, num_groups, eps)", "",
      [](const LayerInput& x, Maybe weight, Maybe bias, int64_t groups, double eps) {
        return group_norm(x, groups, or_undefined(weight), or_undefined(bias), {eps});
      });
}

template <class Layer, class Size>
InitialTensors convolution_tensors(int64_t in, int64_t out, Size kernel, Size stride,
                                   Padding<Size> padding, Size dilation, int64_t groups,
                                   bool bias) {
  return tensors_of(
      Layer(in, out, kernel, {stride, padding.zeros, dilation, groups, bias, padding.is_same}));
}

template <class Layer, class Size>
InitialTensors transposed_tensors(int64_t in, int64_t out, Size kernel, Size stride, Size padding,
                                  Size output_padding, int64_t groups, Size dilation, bool bias) {
  return tensors_of(
      Layer(in, out, kernel, {stride, padding, output_padding, groups, bias, dilation}));
}

void bind_convolution_layers(const Binder& bind) {
  bind.function(
      "conv1d_layer(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, "
      "bias)",
      "", convolution_tensors<nn::Conv1d, Size1d>);
  bind.long_function("_conv1d(x, weight, bias: Tensor | None, stride, padding, dilation, groups)",
                     "", call_conv1d<LayerInput>);
  bind.function(
      "conv2d_layer(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, "
      "bias)",
      "", convolution_tensors<nn::Conv2d, Size2d>);
  bind.long_function("_conv2d(x, weight, bias: Tensor | None, stride, padding, dilation, groups)",
                     "", call_conv2d<LayerInput>);
  bind.function(
      "conv_transpose1d_layer(in_channels, out_channels, kernel_size, stride, padding, "
      "output_padding, groups, dilation, bias)",
      "", transposed_tensors<nn::ConvTranspose1d, Size1d>);
  bind.long_function(
      "_conv_transpose1d(x, weight, bias: Tensor | None, stride, padding, output_padding, groups, "
      "dilation)",
      "", call_conv_transpose1d<LayerInput>);
  bind.function(
      "conv_transpose2d_layer(in_channels, out_channels, kernel_size, stride, padding, "
      "output_padding, groups, dilation, bias)",
      "", transposed_tensors<nn::ConvTranspose2d, Size2d>);
  bind.long_function(
      "_conv_transpose2d(x, weight, bias: Tensor | None, stride, padding, output_padding, groups, "
      "dilation)",
      "", call_conv_transpose2d<LayerInput>);
}

/// `tensors` are weight, bias, running_mean, running_var and num_batches_tracked.
Tensor run_batch_norm(const LayerInput& x, const LayerTensors& tensors, bool training, double eps,
                      double momentum, bool track_running_stats, CallSite site) {
  return detail::batch_norm_forward(
      x, tensors.at(0), tensors.at(1), tensors.at(2), tensors.at(3), tensors.at(4),
      {.eps = eps, .momentum = momentum, .track_running_stats = track_running_stats}, training,
      site);
}

/// `tensors` are the weight and the bias of the input projection, then any of the output's.
Tensor run_attention(Sequence query, Sequence key, Sequence value, Maybe attn_mask,
                     Maybe key_padding_mask, const LayerTensors& tensors, int64_t num_heads,
                     bool batch_first, bool is_causal) {
  const auto out_proj = [&](const Tensor& x) {
    return tensors.size() > 2 ? linear(x, tensors.at(2), tensors.at(3)) : x;
  };
  return detail::attention_forward(
      query, key, value, {or_undefined(attn_mask), or_undefined(key_padding_mask)}, tensors.at(0),
      tensors.at(1), out_proj, num_heads, {.batch_first = batch_first, .is_causal = is_causal});
}

Tensors run_gru(Sequence x, InitialState h_0, const TensorMap& weights, bool training,
                int64_t num_layers, bool batch_first, double dropout, bool bidirectional) {
  const nn::GRUResult result =
      detail::gru_forward(x, h_0.value_or(LayerOperand()), weights,
                          {num_layers, true, batch_first, dropout, bidirectional}, training);
  return {result.output, result.h_n};
}

Tensors run_lstm(Sequence x, InitialState h_0, InitialState c_0, const TensorMap& weights,
                 bool training, int64_t num_layers, bool batch_first, double dropout,
                 bool bidirectional) {
  const nn::LSTMResult result =
      detail::lstm_forward(x, h_0.value_or(LayerOperand()), c_0.value_or(LayerOperand()), weights,
                           {num_layers, true, batch_first, dropout, bidirectional}, training);
  return {result.output, result.h_n, result.c_n};
}

}  // namespace

void bind_layers(const nb::module_& module) {
  const Binder bind(module, {});
  bind_initial_tensors(bind);
  bind_single_op_forwards(bind);
  bind_convolution_layers(bind);
  bind.long_function("_batch_norm(x, tensors, training, eps, momentum, track_running_stats)", "",
                     run_batch_norm);
  bind.long_function(
      "_attend(query, key, value, attn_mask: TensorLike | None, "
      "key_padding_mask: TensorLike | None, tensors, num_heads, batch_first, is_causal)",
      "", run_attention);
  bind.long_function(
      "_run_gru(x, h_0: TensorLike | None, weights, training, num_layers, batch_first, dropout, "
      "bidirectional)",
      "", run_gru);
  bind.long_function(
      "_run_lstm(x, h_0: TensorLike | None, c_0: TensorLike | None, weights, training, "
      "num_layers, batch_first, dropout, bidirectional)",
      "", run_lstm);
}

}  // namespace tapegrad::python
