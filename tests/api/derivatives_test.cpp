#include "tests/api/released.h"

namespace test {
namespace {

class ReleasedDerivatives : public testing::Test {
 protected:
  const Tensor x = tg::tensor({0.5, 0.25});
  const tg::TensorFunction squares = [](const Tensor& at) { return at * at; };
  const tg::TensorFunction energy = [](const Tensor& at) { return tg::sum(at * at); };
};

TEST_F(ReleasedDerivatives, Dense) {
  const tg::TensorListFunction first = [](const auto& in) { return in[0]; };
  const tg::DerivativeOptions recorded{.create_graph = true};
  const tg::JvpResult moved = tg::jvp(first, x, x, recorded);
  const auto [outputs, tangents] = tg::jvp(first, {x, x}, {x, x});
  expect_all_shaped({2}, {moved.outputs[0], moved.tangents[0], outputs[0], tangents[0],
                          tg::hvp(energy, x, x), tg::hvp(energy, x, x, recorded)});
  using enum tg::JacobianMode;
  for (const tg::JacobianMode mode : {Auto, Forward, Reverse}) {
    const tg::JacobianOptions options{.mode = mode, .create_graph = false};
    expect_all_shaped({2, 2}, {tg::jacobian(squares, x), tg::jacobian(squares, x, options),
                               tg::hessian(energy, x), tg::hessian(energy, x, options)});
  }
}

TEST_F(ReleasedDerivatives, Sparse) {
  const tg::SparsityPattern pattern = tg::jacobian_pattern(squares, x);
  const tg::SparseOptions options{.pattern = pattern, .create_graph = false};
  const tg::SparseDerivative found = tg::sparse_jacobian(squares, x, options);
  const auto [rows, columns, values, passes] = tg::sparse_hessian(energy, x);
  expect_all_shaped({2}, {pattern.rows, pattern.columns, found.rows, found.columns, found.values,
                          rows, columns, values});
  EXPECT_EQ(found.passes, passes);
}

TEST_F(ReleasedDerivatives, PerSampleAndStrongZero) {
  const Tensor w = x.clone().requires_grad_();
  expect_all_shaped({2, 2}, tg::per_sample_grad(w * x, w));
  energy(w).backward({.strong_zero = true});
  expect_all_shaped({2}, tg::grad(energy(w), w, {.strong_zero = true}));
}

TEST_F(ReleasedDerivatives, CustomJvp) {
  const tg::CustomFunction same = [](tg::CustomContext&, const std::vector<Tensor>& in) {
    return in;
  };
  const tg::CustomOp op("same", same, same, {.jvp = same, .once_differentiable = true});
  expect_all_shaped({2}, tg::jvp(op, x, x).tangents);
}

}  // namespace
}  // namespace test
