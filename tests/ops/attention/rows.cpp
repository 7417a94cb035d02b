#include <tapegrad/attention.h>

#include <algorithm>
#include <cmath>

#include "tests/ops/table/op_table.h"

namespace test {

template <>
inline constexpr auto kEnumNames<tg::CausalAlign> = std::array{"start", "end"};

namespace {

/// A key or a value with a head for each of the query's.
Array with_heads_repeated(const Array& x, int64_t heads) {
  Shape shape = x.shape;
  shape[-3] = heads;
  Array out(shape, x.dtype);
  for (const Position& at : positions(shape)) {
    Position from = at;
    from[-3] = at[-3] * x.shape[-3] / heads;
    out.at(at) = x.broadcast_at(from);
  }
  return out;
}

/// The operands are query, key, value and perhaps a mask.
Array plain_attention(Arrays in, const tg::AttentionOptions& options) {
  for (size_t i = 1; options.enable_gqa && i < 3; ++i)
    in[i] = with_heads_repeated(in[i], in[0].shape[-3]);
  const int64_t depth = in[0].shape[-1];
  const int64_t keys = in[1].shape[-2];
  const int64_t length = in[2].shape[-1];
  const int64_t ahead = options.causal_align == tg::CausalAlign::End ? keys - in[0].shape[-2] : 0;
  Shape shape;
  for (size_t i = 0; i < 3; ++i) {
    Shape batch = in[i].shape;
    batch[-1] = batch[-2] = 1;
    shape = broadcast_shape(shape, batch);
  }
  shape[-2] = in[0].shape[-2];
  const std::vector<Position> queries = positions(shape);
  shape[-1] = length;
  Array out(shape, as_floating(in[0].dtype));
  Value* result = out.values.data();
  for (const Position& query : queries) {
    std::vector<std::pair<double, Position>> seen;
    double largest = -HUGE_VAL;
    for (int64_t j = 0; j < keys && (!options.is_causal || j <= query[-2] + ahead); ++j) {
      Position key = query;
      Position pair = query;
      key[-2] = pair[-1] = j;
      double score = 0;
      if (depth > 0) {
        const Value* q = &in[0].broadcast_at(query);
        const Value* k = &in[1].broadcast_at(key);
        for (int64_t e = 0; e < depth; ++e) score += q[e].real() * k[e].real();
        score *= options.scale.value_or(1 / std::sqrt(static_cast<double>(depth)));
      }
      double term = in.size() > 3 ? in[3].broadcast_at(pair).real() : 0;
      if (in.size() > 3 && in[3].dtype == DType::Bool) term = std::log(term);
      if (term == -HUGE_VAL) continue;
      seen.emplace_back(score + term, key);
      largest = std::max(largest, score + term);
    }
    double total = 0;
    for (const auto& [score, key] : seen) {
      const double share = std::exp(score - largest);
      total += share;
      const Value* v = length > 0 ? &in[2].broadcast_at(key) : nullptr;
      for (int64_t e = 0; e < length; ++e) result[e] += share * v[e];
    }
    for (int64_t e = 0; e < length; ++e) *result++ /= seen.empty() ? 1 : total;
  }
  return out;
}

Sample heads(const Shape& query, const Shape& key, const Shape& value, const Sample& mask = {}) {
  Sample sample{numbers(query, -1.5, 1.5), numbers(key, -1.5, 1.5), numbers(value)};
  sample.insert(sample.end(), mask.begin(), mask.end());
  return sample;
}

/// As in decoding with a cache.
Sample one_query(int64_t keys) {
  return heads({1, 12, 1, 64}, {1, 12, keys, 64}, {1, 12, keys, 64});
}

/// A mask that hides all keys but the first `count`, and some of those.
Input padding(const Shape& shape, int64_t count) {
  return mask(shape).adjusted([=](Array& visible) {
    for (const Position& at : positions(visible.shape)) {
      if (at[-1] >= count) visible.at(at) = 0;
    }
  });
}

Row& attention_row(bool is_causal, std::optional<double> scale, bool gqa = false,
                   tg::CausalAlign align = tg::CausalAlign::Start) {
  return op(OP(scaled_dot_product_attention, in[0], in[1], in[2],
               OPTION(is_causal, is_causal) + OPTION(mask, if_given(in, 3)) + OPTION(scale, scale) +
                   OPTION(enable_gqa, gqa) + OPTION(causal_align, align)),
            [=](const Arrays& in) {
              return plain_attention(in, {.is_causal = is_causal,
                                          .scale = scale,
                                          .enable_gqa = gqa,
                                          .causal_align = align});
            })
      .dtypes(kReals)
      .excused({"no wider type", kHuge | kMixed | kEqual, Excuse::Covers::Anything,
                only(DType::Float64)})
      .excused({"a lone key", kNotFinite, Excuse::Covers::Gradients});
}

}  // namespace

OP_ROWS(attention) {
  attention_row(false, std::nullopt)
      .sample(heads({2, 3}, {4, 3}, {4, 2}))
      .sample(heads({2, 1, 2, 2}, {2, 3, 2}, {3, 1}))
      .sample(heads({2, 2}, {3, 2}, {2, 3, 2}, {mask({2, 1, 3})}))
      .sample(heads({2, 2}, {2, 2}, {2, 2}, {fixed({2, 2}, {0, 0, 1, 0}, DType::Bool)}))
      .sample(heads({35, 3}, {19, 3}, {19, 2}, {mask({35, 19})}))
      .sample(heads({0, 3}, {2, 3}, {2, 2}))
      .sample(heads({2, 3}, {0, 3}, {0, 2}))
      .sample(heads({2, 0}, {3, 0}, {3, 2}))
      .sample(heads({2, 3}, {2, 3}, {2, 0}))
      .large(heads({3, 1, 32}, {3, 300, 32}, {3, 300, 40}, {padding({3, 1, 300}, 290)}))
      .large(heads({260, 4}, {40, 4}, {40, 4}, {padding({40}, 21)}))
      .large(heads({70, 19}, {300, 19}, {300, 21}))
      .timed(Sample(3, numbers({1, 4, 64, 64}, -1, 1)), Sample(3, numbers({2, 8, 256, 64}, -1, 1)))
      .timed(one_query(128), one_query(2048))
      .refuses<tg::ShapeError>(heads({2, 3}, {2, 2}, {2, 2}), "[2, 3]")
      .refuses<tg::ShapeError>(heads({2, 3}, {2, 3}, {3, 2}), "[3, 2]")
      .refuses<tg::ShapeError>(heads({3}, {2, 3}, {2, 2}), "[3]")
      .refuses<tg::ShapeError>(heads({2, 3}, {2, 3}, {2, 2}, {mask({3, 2, 2})}), "mask")
      .refuses<tg::DTypeError>(heads({2, 3}, {2, 3}, {2, 2}, {indices({2}, 0, 2)}), "mask");
  attention_row(true, 0.5)
      .sample(heads({4, 2}, {3, 2}, {3, 2}))
      .sample(heads({2, 2}, {4, 2}, {4, 2}, {mask({4})}))
      .sample(heads({35, 2}, {40, 2}, {40, 3}))
      .large(heads({2, 3, 70, 16}, {2, 3, 70, 16}, {2, 3, 70, 16}))
      .timed(Sample(3, numbers({2, 4, 64, 32}, -1, 1)),
             Sample(3, numbers({1, 12, 512, 64}, -1, 1)));
  attention_row(true, std::nullopt, false, tg::CausalAlign::End)
      .sample(heads({2, 2}, {4, 2}, {4, 2}))
      .sample(heads({1, 2}, {3, 2}, {3, 2}, {mask({3})}))
      .sample(heads({5, 1}, {3, 1}, {3, 2}))
      .sample(heads({40, 2}, {3, 2}, {3, 1}, {mask({40, 3})}))
      .sample(heads({2, 3}, {0, 3}, {0, 2}))
      .large(heads({3, 70, 16}, {3, 150, 16}, {3, 150, 8}))
      .large(heads({3, 150, 16}, {3, 70, 16}, {3, 70, 8}))
      .timed(heads({1, 12, 4, 64}, {1, 12, 128, 64}, {1, 12, 128, 64}),
             heads({1, 12, 128, 64}, {1, 12, 1024, 64}, {1, 12, 1024, 64}));
  attention_row(false, std::nullopt, true)
      .sample(heads({4, 2, 2}, {2, 3, 2}, {2, 3, 1}))
      .sample(heads({2, 4, 1, 2}, {2, 3, 2}, {1, 3, 2}, {mask({4, 1, 3})}))
      .sample(heads({6, 1, 2}, {2, 2, 2}, {2, 3, 2, 1}, {mask({2, 1, 1, 2})}))
      .sample(heads({2, 2, 2}, {2, 2, 2}, {2, 2, 2}))
      .sample(heads({4, 0, 2}, {2, 3, 2}, {2, 3, 2}))
      .sample(heads({0, 2, 2}, {1, 3, 2}, {0, 3, 2}))
      .large(heads({2, 24, 1, 16}, {2, 2, 300, 16}, {2, 2, 300, 16}, {padding({300}, 290)}))
      .timed(heads({1, 32, 1, 64}, {1, 8, 128, 64}, {1, 8, 128, 64}),
             heads({1, 32, 1, 128}, {1, 8, 2048, 128}, {1, 8, 2048, 128}))
      .refuses<tg::ShapeError>(heads({3, 2, 2}, {2, 2, 2}, {2, 2, 2}), "divide")
      .refuses<tg::ShapeError>(heads({2, 2, 2}, {2, 2, 2}, {0, 2, 2}), "divide")
      .refuses<tg::ShapeError>(heads({2, 2}, {2, 2}, {2, 2}), "axis -3")
      .refuses<tg::ShapeError>(heads({4, 2, 2}, {2, 2, 2}, {2, 2, 2}, {mask({2, 2, 2})}),
                               "[4, 2, 2]");
  attention_row(true, std::nullopt, true)
      .sample(heads({4, 1, 2}, {2, 3, 2}, {2, 3, 2}))
      .large(heads({2, 6, 70, 16}, {2, 2, 70, 16}, {2, 2, 70, 16}))
      .timed(heads({2, 8, 64, 32}, {2, 2, 64, 32}, {2, 2, 64, 32}),
             heads({1, 16, 512, 64}, {1, 4, 512, 64}, {1, 4, 512, 64}));
  attention_row(true, 0.5, true, tg::CausalAlign::End)
      .sample(heads({4, 1, 2}, {2, 3, 2}, {2, 3, 2}))
      .sample(heads({4, 2, 2}, {2, 3, 2}, {2, 3, 2}, {mask({4, 2, 3})}));
  // A floating mask, which gets a gradient.
  Row& biased = attention_row(false, 1).sample(heads({2, 2}, {3, 2}, {3, 2}));
  biased.sample(heads({2, 2, 2}, {3, 2}, {3, 2}, {numbers({2, 3}, 0, 3).adjusted([](Array& mask) {
                        mask.dtype = as_floating(mask.dtype);
                      })}));
}

}  // namespace test
