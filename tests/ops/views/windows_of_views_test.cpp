#include <tapegrad/tapegrad.h>

#include "tests/support/expect.h"

namespace test {
namespace {

using tg::DType, tg::Slice, tg::Tensor;

TEST(Unfold, OverlappingWindowsRefuseWrites) {
  const Tensor x = tg::zeros({6});
  const Tensor windows = tg::unfold(x, 0, 3, 2);
  EXPECT_TRUE(throws<tg::ValueError>([&] { tg::add_(windows, 1); }, {"add_", "overlaps itself"}));
  tg::add_(windows[1], 1);
  tg::add_(tg::unfold(x, 0, 2, 3), 10);
  EXPECT_TRUE(has_values(x, {10, 10, 1, 11, 11, 0}));
}

// The same views of the positions tell which element each gradient belongs to.
TEST(Unfold, GradientsAddUpThroughOtherViews) {
  const std::function<Tensor(const Tensor&)> views[] = {
      [](const Tensor& x) { return tg::unfold(tg::unfold(x, 0, 3, 1), 1, 4, 2); },
      [](const Tensor& x) { return tg::unfold(tg::unfold(x, 1, 9, 2), 2, 4, 3); },
      [](const Tensor& x) { return tg::flip(tg::unfold(tg::flip(x, 0), 0, 5, 3), -1); },
      [](const Tensor& x) {
        return tg::unfold(x, 1, 7, 1)[{Slice(), Slice({}, {}, 3), Slice({}, {}, 2)}];
      },
      [](const Tensor& x) { return tg::diagonal(tg::unfold(x, 0, 4, 1), 1, 1, 2); },
      [](const Tensor& x) {
        return tg::unfold(tg::broadcast_to(x, {3, 70, 90}), 0, 2, 1);
      },
      [](const Tensor& x) { return tg::unfold(tg::flatten(x), 0, 6, 1); },
      [](const Tensor& x) {
        return tg::unfold(x, 0, 3, 1)[tg::tensor({1, 2, 1})];
      }};
  const Tensor places = tg::reshape(tg::arange(70 * 90), {70, 90});
  for (const auto& view : views) {
    const Tensor taken = view(places);
    const Tensor seed = tg::randint(-3, 4, taken.shape(), DType::Float32);
    const Tensor sums =
        tg::index_add(tg::zeros({70 * 90}), tg::flatten(taken), 0, tg::flatten(seed));
    for (const DType dtype : {DType::Float32, DType::BFloat16}) {
      for (const Tensor& x :
           {tg::zeros({70, 90}, dtype), tg::transpose(tg::zeros({90, 70}, dtype)).detach()}) {
        x.requires_grad_();
        for (const bool records : {false, true}) {
          const Tensor given = seed.to(dtype).detach().requires_grad_(records);
          const Tensor found =
              tg::grad(view(x), x, {.grad_outputs = {given}, .create_graph = records})[0];
          EXPECT_TRUE(tg::array_equal(tg::flatten(found), sums))
              << taken.shape() << dtype << records;
        }
      }
    }
  }
}

}  // namespace
}  // namespace test
