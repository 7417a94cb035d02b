// Gradients that arrive as a few large terms, which are copied or summed by several methods.

#include <tapegrad/tapegrad.h>

#include <vector>

#include "tests/support/expect.h"
#include "tests/support/leaks.h"

namespace test {
namespace {

using GradientTerms = LeakChecked;
using tg::DType;
using tg::Slice;
using tg::Tensor;
using Columns = std::vector<Slice>;

struct SeededParts {
  std::vector<Tensor> outputs;
  std::vector<Tensor> seeds;
};

/// A sum of two of these seeds needs rounding in BFloat16.
SeededParts terms_of(const Tensor& x, const Columns& parts) {
  SeededParts terms;
  for (const Slice& part : parts) {
    terms.outputs.push_back(x[{Slice(), part}]);
    terms.seeds.push_back(tg::randint(129, 256, terms.outputs.back().shape(), x.dtype()));
  }
  return terms;
}

TEST_F(GradientTerms, OfSlicesAreSummedAndRoundedOnce) {
  const Slice all;
  const std::vector<Columns> cases = {
      {Slice(100, 200), Slice(0, 100), Slice(200, 300)},
      {Slice(0, 100), Slice(200, 300)},
      {Slice(0, 151), Slice(150, 299)},
      {Slice(0, {}, 2), Slice(1, {}, 2)},
      {Slice(0, {}, 2), Slice(1, {}, 3), Slice(0, {}, 4)},
      {Slice(149, {}, -1), Slice(150, {})},
      {Slice(150, {}, -1), Slice(150, 299)},
      {all, all},
      {all, all, all, all},
      {all, all, all, all, all, all},
      {Slice(0, 150), Slice(150, {}), all},
      {Slice(0, 151), Slice(150, {}), all},
  };
  for (const DType dtype : {DType::BFloat16, DType::Float32}) {
    for (size_t which = 0; which < cases.size(); ++which) {
      const Tensor x = tg::zeros({67, 300}, dtype).requires_grad_();
      const SeededParts terms = terms_of(x, cases[which]);
      const Tensor exact = tg::zeros(x.shape(), DType::Float64);
      for (size_t i = 0; i < terms.seeds.size(); ++i) {
        exact.at({all, cases[which][i]}) += terms.seeds[i];
      }
      const Tensor found = tg::grad(terms.outputs, {x}, {.grad_outputs = terms.seeds})[0];
      EXPECT_TRUE(is_identical(found, exact.to(dtype))) << dtype << ", case " << which;
    }
  }
}

TEST_F(GradientTerms, OfSixteenBitsAreNotWidenedWhole) {
  const Tensor x = tg::zeros({256, 1024}, DType::BFloat16).requires_grad_();
  const auto copies_held = [&](const Columns& parts) {
    const SeededParts terms = terms_of(x, parts);
    tg::reset_peak_memory();
    const int64_t before = tg::memory_stats().live_bytes;
    tg::grad(terms.outputs, {x}, {.grad_outputs = terms.seeds});
    return static_cast<double>(tg::memory_stats().peak_bytes - before) /
           static_cast<double>(2 * x.numel());
  };
  EXPECT_LT(copies_held({Slice(0, 512), Slice(512, {})}), 1.5);
  EXPECT_LT(copies_held(Columns(3)), 1.5);
  // The Float32 sum and the result.
  EXPECT_LT(copies_held(Columns(9)), 3.5);
  EXPECT_LT(copies_held({Slice(1, {}), Slice(0, -1), Slice(2, {})}), 3.5);
}

}  // namespace
}  // namespace test
