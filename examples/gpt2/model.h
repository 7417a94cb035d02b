#pragma once

#include <tapegrad/tapegrad.h>

#include <string>
#include <vector>

#include "gpt2/config.h"

// The modules have the names of the published weights. They start unset, to be loaded.
namespace gpt2 {

namespace tg = tapegrad;
namespace nn = tapegrad::nn;

/// The keys and values of the tokens seen so far: a tensor [2, N, heads, capacity, depth] a layer.
struct Cache {
  std::vector<tg::Tensor> layers;
  int64_t length = 0;
};

/// A linear layer whose weight is [in, out].
struct Projection : nn::Layer {
  Projection(int64_t in, int64_t out, tg::DType dtype);
  tg::Tensor forward(const tg::Tensor& x) override;

  tg::Tensor& weight;
  tg::Tensor& bias;
};

class Model : public nn::Module {
 public:
  Model(const Config& architecture, tg::DType dtype);

  /// The features [N, T, width] of ids [N, T], which follow those in the cache if there is one.
  tg::Tensor features(const tg::Tensor& ids, Cache* cache = nullptr);
  tg::Tensor logits(const tg::Tensor& features) const { return tg::linear(features, output_); }

  /// For one sequence of up to `capacity` tokens.
  Cache new_cache(int64_t capacity) const;

  const Config config;

 private:
  tg::Tensor& add_table(const std::string& name, const tg::Tensor& table);

  tg::Tensor& tokens_;
  tg::Tensor& positions_;
  nn::ModuleList& blocks_;
  nn::LayerNorm& last_norm_;
  tg::Tensor& output_;
};

/// Reads config.json, and model.safetensors or its shards.
Model load_model(const std::string& folder, tg::DType dtype);

}  // namespace gpt2
