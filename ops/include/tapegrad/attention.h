#pragma once

#include <tapegrad/tensor.h>

#include <optional>

namespace tapegrad {

/// Which of S keys query i of L sees: 0 to i, or 0 to S - L + i, as when the queries are the last
/// positions of a key-value cache.
enum class CausalAlign { Start, End };

struct AttentionOptions {
  /// No query sees a later key than its own.
  bool is_causal = false;
  /// Broadcasts to [..., L, S]. Bool: true where a query may see a key. Floating: added to scores.
  Tensor mask = {};
  /// The factor of the scores; `1 / sqrt(E)` by default.
  std::optional<double> scale = std::nullopt;
  /// Drops weights as `nn::dropout` would, with the default generator. Pass 0 to evaluate.
  double dropout_p = 0;
  /// Key and value may have fewer heads than query, on axis -3. Each serves a run of query's.
  bool enable_gqa = false;
  /// `End` needs `is_causal`.
  CausalAlign causal_align = CausalAlign::Start;
};

/// `softmax(query keyᵀ * scale) value` for query [..., L, E], key [..., S, E] and value
/// [..., S, V], whose leading axes broadcast. A query that may see no key gives zeros.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

}  // namespace tapegrad
