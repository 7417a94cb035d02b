#pragma once

#include <tapegrad/tensor.h>

#include <optional>

namespace tapegrad {

struct AttentionOptions {
  /// Query i sees only keys 0 to i.
  bool is_causal = false;
  /// Broadcasts to [..., L, S]. Bool: true where a query may see a key. Floating: added to scores.
  Tensor mask = {};
  /// The factor of the scores; `1 / sqrt(E)` by default.
  std::optional<double> scale = std::nullopt;
};

/// `softmax(query keyᵀ * scale) value` for query [..., L, E], key [..., S, E] and value
/// [..., S, V], whose leading axes broadcast. A query that may see no key gives zeros.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

}  // namespace tapegrad
