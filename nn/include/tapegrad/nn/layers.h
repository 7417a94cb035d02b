#pragma once

#include <tapegrad/detail/misuse.h>
#include <tapegrad/indexing.h>
#include <tapegrad/nn/convolution.h>
#include <tapegrad/nn/module.h>

#include <optional>

// Parameters have PyTorch's names, shapes and initial distributions, so its state dicts load. They
// start in the default dtype: see `Module::to`. A parameter that the options leave out is
// undefined.
namespace tapegrad::nn {

struct LinearOptions {
  bool bias = true;
};

/// From [..., in_features] to [..., out_features].
class Linear : public Layer {
 public:
  Linear(int64_t in_features, int64_t out_features, const LinearOptions& options = {});
  Tensor forward(const Tensor& x) override;

  Tensor& weight;
  Tensor& bias;
};

struct EmbeddingOptions {
  /// This id gives zeros and no gradient.
  std::optional<int64_t> padding_idx = std::nullopt;
};

/// From ids of any shape to their rows of `weight`.
class Embedding : public Layer {
 public:
  Embedding(int64_t num_embeddings, int64_t embedding_dim, const EmbeddingOptions& options = {});
  Tensor forward(const Tensor& index) override;

  Tensor& weight;

 private:
  EmbeddingOptions options_;
};

struct EmbeddingBagOptions {
  Reduce reduce = Reduce::Mean;
  /// This id is left out of its bag.
  std::optional<int64_t> padding_idx = std::nullopt;
};

/// From bags of ids to [bags, embedding_dim]: see `embedding_bag`.
class EmbeddingBag : public Layer {
 public:
  EmbeddingBag(int64_t num_embeddings, int64_t embedding_dim,
               const EmbeddingBagOptions& options = {});
  /// Each row of a 2-D index is a bag.
  Tensor forward(const Tensor& index) override { return forward(index, {}); }
  /// Either of `offsets` and `weights` may be undefined.
  Tensor forward(const Tensor& index, const Tensor& offsets, const Tensor& weights = {});

  using Layer::operator();
  Tensor operator()(const Tensor& index, const Tensor& offsets, const Tensor& weights = {}) {
    return forward(index, offsets, weights);
  }

  Tensor& weight;

 private:
  EmbeddingBagOptions options_;
};

/// Merges axes; by default all but the batch's.
class Flatten : public Layer {
 public:
  Flatten() = default;
  explicit Flatten(int64_t start_dim, int64_t end_dim = -1) : first_(start_dim), last_(end_dim) {}
  Tensor forward(const Tensor& x) override;

 private:
  int64_t first_ = 1;
  int64_t last_ = -1;
};

/// Zeroes each element with probability `p` and scales the rest by `1 / (1 - p)`, drawing from the
/// default generator. Returns x itself if `training` is false or `p` is zero.
TAPEGRAD_NOT_IN_PLACE
Tensor dropout(const Tensor& x, double p = 0.5, bool training = true);

TAPEGRAD_MISLEADS("this is the probability: write dropout(x, 0.5, training)")
Tensor dropout(const Tensor& x, detail::Flag auto p, bool training = true) {
  return dropout(x, static_cast<double>(p), training);
}

/// `dropout` in training mode.
class Dropout : public Layer {
 public:
  explicit Dropout(double p = 0.5);
  TAPEGRAD_MISLEADS("this is the probability: write Dropout(0.5)")
  explicit Dropout(detail::Flag auto p) : Dropout(static_cast<double>(p)) {}
  Tensor forward(const Tensor& x) override;

 private:
  double p_;
};

}  // namespace tapegrad::nn
