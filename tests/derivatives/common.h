#pragma once

#include <tapegrad/tapegrad.h>

#include <cmath>
#include <vector>

#include "tests/autograd/common.h"

namespace test {

using tg::JacobianMode;

inline constexpr JacobianMode kModes[] = {JacobianMode::Auto, JacobianMode::Forward,
                                          JacobianMode::Reverse};

inline Tensor normal(const Shape& shape, uint64_t seed = 0) {
  tg::Generator generator(seed);
  return tg::randn(shape, DType::Float64, generator);
}

/// The Jacobian as a matrix, from central differences.
inline Tensor differences_of(const tg::TensorFunction& f, const Tensor& x) {
  constexpr double kStep = 1e-6;
  Tensors columns;
  for (int64_t j = 0; j < x.numel(); ++j) {
    const Tensor step =
        kStep * tg::reshape(tg::one_hot(tg::tensor(j), x.numel(), x.dtype()), x.shape());
    columns.push_back(tg::flatten(f(x + step) - f(x - step)).detach() / (2 * kStep));
  }
  return tg::stack(columns, 1);
}

inline Tensor dense_of(const tg::SparseDerivative& sparse, const Shape& shape) {
  return tg::index_put(tg::zeros(shape, sparse.values.dtype()), {sparse.rows, sparse.columns},
                       sparse.values);
}

inline void expect_true_jacobian(const tg::TensorFunction& f, const Tensor& x) {
  const Tensor expected = differences_of(f, x);
  for (const JacobianMode mode : kModes) {
    EXPECT_TRUE(
        is_close(tg::reshape(tg::jacobian(f, x, {.mode = mode}), expected.shape()), expected, 1e-7))
        << "mode " << static_cast<int>(mode);
  }
  EXPECT_TRUE(is_close(dense_of(tg::sparse_jacobian(f, x), expected.shape()), expected, 1e-7));
}

}  // namespace test
