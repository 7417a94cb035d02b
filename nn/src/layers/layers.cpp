#include <tapegrad/graphs.h>
#include <tapegrad/indexing.h>
#include <tapegrad/linalg.h>
#include <tapegrad/maths.h>
#include <tapegrad/nn/layers.h>
#include <tapegrad/random.h>
#include <tapegrad/views.h>

#include "nn/src/checks.h"
#include "nn/src/layers/default_init.h"
#include "ops/src/fuse/formula.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad::nn {
namespace {

Tensor linear_weight(int64_t in_features, int64_t out_features) {
  const OpScope scope("Linear");
  return default_init(
      {check_size("out_features", out_features), check_size("in_features", in_features)},
      in_features);
}

Tensor embedding_weight(int64_t rows, int64_t columns, std::optional<int64_t> padding_idx) {
  const OpScope scope("Embedding");
  const Shape shape = {check_size("num_embeddings", rows), check_size("embedding_dim", columns)};
  if (padding_idx && (*padding_idx < -rows || *padding_idx >= rows)) {
    fail<IndexError>("padding_idx is ", *padding_idx, ", outside [", -rows, ", ", rows, ")");
  }
  Tensor weight = randn(shape);
  if (padding_idx) weight.at(*padding_idx) = 0;
  return weight;
}

Tensor bag_weight(int64_t rows, int64_t columns, const EmbeddingBagOptions& options) {
  const OpScope scope("EmbeddingBag");
  // No bags, so that a bad `reduce` is refused at once.
  embedding_bag(kernels::filled({0, 0}, 0, DType::Int64),
                kernels::filled({0, 0}, 0, DType::Float32), {.reduce = options.reduce});
  return embedding_weight(rows, columns, options.padding_idx);
}

int64_t convolution_fan(int64_t in_channels, Size2d kernel_size, int64_t groups) {
  return Shape{in_channels / groups, kernel_size.height, kernel_size.width}.numel();
}

void check_both(const char* name, Size2d size, int64_t least) {
  check_size(name, size.height, least);
  check_size(name, size.width, least);
}

Tensor convolution_weight(int64_t in_channels, int64_t out_channels, Size2d kernel_size,
                          const Conv2dOptions& options) {
  const OpScope scope("Conv2d");
  check_size("in_channels", in_channels);
  check_size("out_channels", out_channels);
  check_both("kernel_size", kernel_size, 1);
  check_both("stride", options.stride, 1);
  check_both("padding", options.padding, 0);
  check_both("dilation", options.dilation, 1);
  const int64_t groups = check_size("groups", options.groups, 1);
  if (in_channels % groups != 0 || out_channels % groups != 0) {
    fail<ShapeError>("groups is ", groups, "; it needs to divide both ", in_channels, " and ",
                     out_channels, " channels");
  }
  return default_init({out_channels, in_channels / groups, kernel_size.height, kernel_size.width},
                      convolution_fan(in_channels, kernel_size, groups));
}

}  // namespace

Linear::Linear(int64_t in_features, int64_t out_features, const LinearOptions& options)
    : weight(register_parameter("weight", linear_weight(in_features, out_features))),
      bias(register_parameter("bias", {})) {
  if (options.bias) bias = default_init({out_features}, in_features).requires_grad_();
}

Tensor Linear::forward(const Tensor& x) { return linear(x, weight, bias); }

Embedding::Embedding(int64_t num_embeddings, int64_t embedding_dim, const EmbeddingOptions& options)
    : weight(register_parameter(
          "weight", embedding_weight(num_embeddings, embedding_dim, options.padding_idx))),
      options_(options) {}

Tensor Embedding::forward(const Tensor& index) {
  return embedding(index, weight, {.padding_idx = options_.padding_idx});
}

EmbeddingBag::EmbeddingBag(int64_t num_embeddings, int64_t embedding_dim,
                           const EmbeddingBagOptions& options)
    : weight(register_parameter("weight", bag_weight(num_embeddings, embedding_dim, options))),
      options_(options) {}

Tensor EmbeddingBag::forward(const Tensor& index, const Tensor& offsets, const Tensor& weights) {
  return embedding_bag(index, weight, {options_.reduce, offsets, weights, options_.padding_idx});
}

Conv2d::Conv2d(int64_t in_channels, int64_t out_channels, Size2d kernel_size,
               const Conv2dOptions& options)
    : weight(register_parameter(
          "weight", convolution_weight(in_channels, out_channels, kernel_size, options))),
      bias(register_parameter("bias", {})),
      options_(options) {
  const int64_t fan = convolution_fan(in_channels, kernel_size, options.groups);
  if (options.bias) bias = default_init({out_channels}, fan).requires_grad_();
}

Tensor Conv2d::forward(const Tensor& x) {
  return conv2d(x, weight, bias,
                {.stride = options_.stride,
                 .padding = options_.padding,
                 .dilation = options_.dilation,
                 .groups = options_.groups});
}

Tensor MaxPool2d::forward(const Tensor& x) { return max_pool2d(x, kernel_size_, options_); }

Tensor AvgPool2d::forward(const Tensor& x) { return avg_pool2d(x, kernel_size_, options_); }

Tensor Flatten::forward(const Tensor& x) { return flatten(x, first_, last_); }

Tensor dropout(const Tensor& x, double p, bool training) {
  const OpScope scope("dropout", {x});
  check_probability("p", p);
  if (!is_differentiable(x.dtype())) {
    fail<DTypeError>("x is ", x.dtype(), "; it needs a floating or complex dtype");
  }
  if (!training || p == 0) return x;
  static constinit Formula scaled_or_dropped([](Formula::In in) -> TensorList {
    const Tensor factors = in[1].to(in[2].dtype()) * in[2];
    return (in[0] * factors).to(in[0].dtype());
  });
  const Tensor scale =
      kernels::filled({}, p < 1 ? 1 / (1 - p) : 1, real_dtype(compute_dtype(x.dtype())));
  return scaled_or_dropped({x, bernoulli(x.shape(), 1 - p, DType::Bool), scale});
}

Dropout::Dropout(double p) : p_(p) {
  const OpScope scope("Dropout");
  check_probability("p", p);
}

Tensor Dropout::forward(const Tensor& x) { return dropout(x, p_, is_training()); }

}  // namespace tapegrad::nn
