#include <tapegrad/tapegrad.h>

#include <cmath>

#include "tests/support/expect.h"
#include "tests/support/relative.h"

namespace test {
namespace {

using Tensors = std::vector<Tensor>;

/// Operands are query, key, value and a floating mask. There are two query heads to a key's.
struct DroppedAttention {
  int64_t queries;
  int64_t keys;
  bool is_causal;
  double p = 0.3;

  Tensors operands(DType dtype) const {
    tg::manual_seed(3);
    return {tg::randn({2, 4, queries, 3}, dtype), tg::randn({2, keys, 3}, dtype),
            tg::randn({2, 2, keys, 2}, dtype), tg::randn({queries, keys}, dtype)};
  }

  Tensor fused(const Tensors& in) const {
    const auto align = is_causal ? tg::CausalAlign::End : tg::CausalAlign::Start;
    return tg::scaled_dot_product_attention(in[0], in[1], in[2],
                                            {is_causal, in[3], 0.5, p, true, align});
  }

  Tensor composed(const Tensors& in) const {
    const Tensor heads = tg::tensor({0, 0, 1, 1});
    Tensor scores =
        tg::matmul(in[0], tg::swapaxes(tg::index_select(in[1], heads, 0), 1, 2)) * 0.5 + in[3];
    const Tensor later =
        tg::arange(keys) > tg::unsqueeze(tg::arange(queries), 1) + (keys - queries);
    if (is_causal) scores = tg::where(later, -HUGE_VAL, scores);
    return tg::matmul(tg::nn::dropout(tg::softmax(scores, -1), p),
                      tg::index_select(in[2], heads, 1));
  }
};

/// The result, and the gradients of the first `tracked` operands.
Tensors seeded_pass(const std::function<Tensor(const Tensors&)>& f, Tensors in, int tracked) {
  for (int i = 0; i < tracked; ++i) in[i] = in[i].detach().requires_grad_();
  tg::manual_seed(5);
  const Tensor out = f(in);
  Tensors all = tg::grad(Tensors{tg::sum(tg::sin(out))}, Tensors(in.begin(), in.begin() + tracked));
  all.push_back(out.detach());
  return all;
}

TEST(AttentionDropout, DropsTheWeightsThatDropoutWould) {
  for (const DroppedAttention call : {DroppedAttention{1, 21, true},
                                      {1, 1301, false},
                                      {3, 5, true},
                                      {70, 99, true},
                                      {37, 37, false},
                                      {9, 9, false, 1}}) {
    for (const DType dtype : {DType::Float32, DType::Float64}) {
      // With a gradient for the mask, backward is not the kernel's.
      for (const int tracked : {3, 4}) {
        const Tensors in = call.operands(dtype);
        const Tensors found = seeded_pass([&](auto& x) { return call.fused(x); }, in, tracked);
        const Tensors expected =
            seeded_pass([&](auto& x) { return call.composed(x); }, in, tracked);
        for (size_t i = 0; i < found.size(); ++i) {
          EXPECT_TRUE(is_close(found[i], expected[i], dtype == DType::Float32 ? 1e-4 : 1e-12))
              << call.queries << " by " << call.keys << ", output " << i << ", " << dtype;
        }
      }
    }
  }
}

TEST(AttentionDropout, PassesEveryCheckOfAnOp) {
  for (const DroppedAttention call : {DroppedAttention{1, 3, true}, {2, 3, true}}) {
    const auto f = [&](const Tensors& in) {
      tg::manual_seed(7);
      return call.fused(in);
    };
    Tensors in = call.operands(DType::Float64);
    for (Tensor& x : in) x.requires_grad_();
    const auto report = tg::check_op(f, in);
    EXPECT_TRUE(report) << report;
  }
}

TEST(AttentionDropout, IsReplayedByRecompute) {
  const DroppedAttention call{5, 7, true};
  // The product saves the attention's result, so backward reads what the second run gave.
  const auto f = [&](const Tensors& in) { return call.fused(in) * call.fused(in); };
  const Tensors in = call.operands(DType::Float32);
  const Tensors expected = seeded_pass(f, in, 3);
  const Tensors found = seeded_pass([&](auto& x) { return tg::recompute(f, x)[0]; }, in, 3);
  for (size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(is_identical(found[i], expected[i]));
  EXPECT_EQ(tg::default_generator().state().offset, 2U);
}

TEST(AttentionDropout, DrawsOnlyIfItDrops) {
  const Tensor x = tg::ones({2, 2});
  const auto attend = [&](const tg::AttentionOptions& options) {
    return tg::scaled_dot_product_attention(x, x, x, options);
  };
  tg::manual_seed(1);
  attend({.dropout_p = 0});
  for (const double p : {-0.1, 1.5, double{NAN}})
    EXPECT_THROW(attend({.dropout_p = p}), tg::ValueError);
  EXPECT_THROW(attend({.dropout_p = 0.5, .causal_align = tg::CausalAlign::End}), tg::ValueError);
  EXPECT_THROW(attend({.mask = tg::ones({3}), .dropout_p = 0.5}), tg::ShapeError);
  EXPECT_EQ(tg::default_generator().state().offset, 0U);
}

}  // namespace
}  // namespace test
