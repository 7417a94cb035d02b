#include <tapegrad/attention.h>
#include <tapegrad/maths.h>
#include <tapegrad/random.h>
#include <tapegrad/reductions.h>

#include <cmath>

#include "tests/support/expect.h"
#include "tests/support/relative.h"

namespace test {
namespace {

using tg::Slice;
using Tensors = std::vector<Tensor>;

constexpr int64_t kLength = 45;
constexpr int64_t kFilled = 37;

/// The first `kFilled` results, their gradients, and under `create_graph` the second derivatives.
Tensors attend(const Tensors& operands, const tg::AttentionOptions& options, bool create_graph) {
  Tensors in;
  for (const Tensor& x : operands) in.push_back(x.detach().requires_grad_());
  const Tensor out =
      tg::scaled_dot_product_attention(in[0], in[1], in[2], options)[{Slice(), Slice(0, kFilled)}];
  Tensors all = tg::grad(Tensors{tg::sum(tg::sin(out))}, in, {.create_graph = create_graph});
  if (create_graph) {
    const Tensor size =
        tg::sum(tg::sin(all[0])) + tg::sum(tg::sin(all[1])) + tg::sum(tg::sin(all[2]));
    for (const Tensor& second : tg::grad(Tensors{size}, in)) all.push_back(second);
  }
  all.push_back(out);
  for (Tensor& x : all) x = x.detach();
  return all;
}

void expect_no_effect(const tg::AttentionOptions& options, DType dtype) {
  const Tensor clean = tg::randn({3, 2, kLength, 5}).to(dtype);
  for (const double odd :
       {double{NAN}, HUGE_VAL, -HUGE_VAL, dtype == DType::Float32 ? 3e38 : 1e200}) {
    for (const Slice& which : {Slice(1, 2), Slice(2, 3), Slice(0, 3)}) {
      const Tensor spoilt = clean.clone();
      spoilt.at({which, Slice(), Slice(kFilled, {})}) = odd;
      for (const bool recorded : {false, true}) {
        const Tensors expected = attend({clean[0], clean[1], clean[2]}, options, recorded);
        const Tensors found = attend({spoilt[0], spoilt[1], spoilt[2]}, options, recorded);
        for (size_t i = 0; i < found.size(); ++i) {
          EXPECT_TRUE(is_close(found[i], expected[i], recorded ? 1e-4 : 0))
              << odd << ", output " << i << " of " << found.size() << ", " << dtype;
        }
      }
    }
  }
}

TEST(Extremes, HiddenKeysAndValuesHaveNoEffect) {
  tg::manual_seed(1);
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    const Tensor visible = (tg::rand({kLength, kLength}) < 0.7) & (tg::arange(kLength) < kFilled);
    visible.at(3) = false;
    expect_no_effect({.is_causal = true}, dtype);
    expect_no_effect({.mask = visible}, dtype);
    expect_no_effect({.mask = tg::where(visible, tg::randn({kLength}), -HUGE_VAL)}, dtype);
  }
}

TEST(Extremes, TheUnfilledPartOfACacheHasNoEffectOnDecoding) {
  tg::manual_seed(2);
  for (const DType dtype : {DType::BFloat16, DType::Float32, DType::Float64}) {
    const Tensor query = tg::randn({2, 1, 16}).to(dtype).requires_grad_();
    const Tensor clean = tg::randn({2, 2, kLength, 16}).to(dtype);
    const Tensor spoilt = clean.clone();
    spoilt.at({Slice(), Slice(), Slice(3, 9)}) = NAN;
    const Tensor visible = (tg::arange(kLength) < 3) | (tg::arange(kLength) >= 9);
    const auto decode = [&](const Tensor& cache) {
      const Tensor out =
          tg::scaled_dot_product_attention(query, cache[0], cache[1], {.mask = visible});
      return Tensors{out.detach(), tg::grad(tg::sum(out), query)[0]};
    };
    const Tensors found = decode(spoilt), expected = decode(clean);
    for (size_t i = 0; i < 2; ++i) EXPECT_TRUE(is_identical(found[i], expected[i])) << dtype;
  }
}

TEST(Extremes, AVisibleNanStillShows) {
  const Tensor ones = tg::ones({3, 2});
  const Tensor spoilt = tg::tensor({{1.0, 1.0}, {double{NAN}, 1.0}, {1.0, HUGE_VAL}});
  EXPECT_TRUE(has_values(tg::scaled_dot_product_attention(ones, ones, spoilt, {.is_causal = true}),
                         {1, 1, NAN, 1, NAN, HUGE_VAL}));
  EXPECT_TRUE(has_values(tg::scaled_dot_product_attention(ones, spoilt, ones, {.is_causal = true}),
                         {1, 1, NAN, NAN, NAN, NAN}));
}

TEST(Extremes, AttentionOutlivesItsScores) {
  const Tensor values = tg::tensor({{1.0}, {0.0}});
  for (const double query : {1e30, -1e30}) {
    const Tensor keys = tg::tensor({{2e30}, {1e30}});
    EXPECT_TRUE(has_values(tg::scaled_dot_product_attention(tg::tensor({{query}}), keys, values),
                           {query > 0 ? 1.0 : 0.0}));
    EXPECT_TRUE(has_values(tg::scaled_dot_product_attention(tg::full({9, 1}, query), keys, values),
                           std::vector(9, query > 0 ? 1.0 : 0.0)));
  }
  const double rest = std::exp(-17);
  expect_digits(
      [&](auto& keys) {
        return tg::scaled_dot_product_attention(tg::ones({1, 1}), keys, values);
      },
      tg::tensor({{17.0}, {0.0}}), {1}, {rest, -rest});
}

}  // namespace
}  // namespace test
