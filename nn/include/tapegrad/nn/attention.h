#pragma once

#include <tapegrad/nn/layers.h>

namespace tapegrad::nn {

struct MultiheadAttentionOptions {
  bool bias = true;
  /// Sequences are [N, L, E] instead of [L, N, E].
  bool batch_first = false;
  /// Query i sees only keys 0 to i.
  bool is_causal = false;
};

/// As in PyTorch's layer, a Bool mask is true where a key is hidden. A floating one is added to the
/// scores.
struct AttentionMasks {
  /// [L, S], or [N * num_heads, L, S].
  Tensor attn_mask = {};
  /// [N, S], or [S] for one sequence.
  Tensor key_padding_mask = {};
};

/// Attention of L queries over S keys, in several heads. One sequence may be given as [L, E].
class MultiheadAttention : public Layer {
 public:
  MultiheadAttention(int64_t embed_dim, int64_t num_heads,
                     const MultiheadAttentionOptions& options = {});

  /// Self-attention.
  Tensor forward(const Tensor& x) override;
  Tensor forward(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionMasks& masks = {});

  using Layer::operator();
  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                    const AttentionMasks& masks = {}) {
    return forward(query, key, value, masks);
  }

  Tensor& in_proj_weight;
  Tensor& in_proj_bias;
  Linear& out_proj;

 private:
  int64_t num_heads_;
  MultiheadAttentionOptions options_;
};

}  // namespace tapegrad::nn
