#include "tests/api/released.h"

namespace test {
namespace {

TEST(ReleasedMemory, Recompute) {
  const Tensor x = tg::ones({2}).requires_grad_();
  const tg::TensorListFunction product = [](const Tensors& in) { return in[0] * in[1]; };
  const Tensors one = tg::recompute(product, {x, x});
  const Tensors two = tg::recompute([](const auto& in) { return Tensors{in[0], -in[0]}; }, x);
  expect_all_shaped({2}, {one[0], two[0], two[1], tg::recompute(product, two)[0]});
}

TEST(ReleasedMemory, FreeEarly) {
  const Tensor x = tg::ones({2}).requires_grad_();
  tg::sum(x * x).backward(tg::BackwardOptions{
      .retain_graph = false, .create_graph = false, .strong_zero = false, .free_early = true});
  const tg::GradOptions options{.grad_outputs = {},
                                .retain_graph = false,
                                .create_graph = false,
                                .allow_unused = false,
                                .strong_zero = false,
                                .free_early = true};
  expect_all_shaped({2}, {x.grad(), tg::grad(tg::sum(x * x), x, options)[0]});
}

}  // namespace
}  // namespace test
