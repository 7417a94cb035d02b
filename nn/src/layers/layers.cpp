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
