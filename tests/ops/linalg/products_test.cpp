// Takes each of the kernels behind `matmul` over its block edges and tails. The operands are small
// whole numbers, whose sums are exact in any order, so the results must be exact too.
#include <tapegrad/autograd.h>
#include <tapegrad/creation.h>
#include <tapegrad/linalg.h>
#include <tapegrad/maths.h>
#include <tapegrad/random.h>
#include <tapegrad/reductions.h>
#include <tapegrad/runtime.h>
#include <tapegrad/views.h>

#include <array>
#include <complex>
#include <utility>

#include "tests/support/expect.h"

namespace test {
namespace {

using tg::DType;
using tg::Shape;
using tg::Tensor;

struct ProductShape {
  int64_t rows, depth, columns;
};

constexpr ProductShape kProductShapes[] = {
    {9, 16, 16},   {70, 3, 3},    {5, 7, 5},      {6, 2, 9},      // small tiles
    {1, 4500, 1},  {1, 2, 1},                                     // one dot product
    {1, 2051, 9},  {7, 130, 21},  {4, 70, 6},     {33, 50, 2},    // a few dot products each
    {1, 5, 4200},  {5, 263, 131}, {8, 63, 530},   {40, 19, 1},    // streamed rows
    {55, 259, 23}, {8, 17, 40},   {22, 258, 270}, {390, 17, 57},  // panels
    {37, 1, 53},   {9, 1, 64},                                    // outer products
    {3, 70001, 2}, {21, 4200, 17}};                               // parts of the depth

Tensor small_whole_numbers(const Shape& shape, DType dtype) {
  const auto draw = [&] { return tg::randint(-3, 4, shape).to(dtype); };
  return tg::is_complex(dtype) ? draw() + draw() * std::complex<double>(0, 1) : draw();
}

/// Of two matrices, or two stacks of as many, in Complex128.
Tensor product_by_loops(const Tensor& a, const Tensor& b) {
  const auto left = a.to(DType::Complex128).to_vector<std::complex<double>>();
  const auto right = b.to(DType::Complex128).to_vector<std::complex<double>>();
  const int64_t rows = a.size(-2), depth = a.size(-1), columns = b.size(-1);
  Shape shape = a.shape();
  shape[-1] = columns;
  Tensor out = tg::zeros(shape, DType::Complex128);
  auto* sums = out.data<std::complex<double>>();
  for (int64_t row = 0; row < a.numel() / depth; ++row, sums += columns) {
    for (int64_t k = 0; k < depth; ++k) {
      const std::complex<double>* line = &right[(row / rows * depth + k) * columns];
      for (int64_t j = 0; j < columns; ++j) sums[j] += left[row * depth + k] * line[j];
    }
  }
  return out;
}

Tensor rounded_to(const Tensor& exact, DType dtype) {
  return (tg::is_complex(dtype) ? exact : tg::real(exact)).to(dtype);
}

/// The same values by rows, by columns, and with both axes reversed in memory.
std::array<Tensor, 3> three_layouts(const Tensor& x) {
  return {x, tg::swapaxes(tg::swapaxes(x, -1, -2).contiguous(), -1, -2),
          tg::flip(tg::flip(x).contiguous())};
}

void expect_exact_products(const Shape& a_shape, const Shape& b_shape,
                           std::initializer_list<DType> dtypes) {
  const Tensor a = small_whole_numbers(a_shape, *dtypes.begin());
  const Tensor b = small_whole_numbers(b_shape, *dtypes.begin());
  const Tensor exact = product_by_loops(a, b);
  for (const DType dtype : dtypes) {
    const Tensor expected = rounded_to(exact, dtype);
    const auto rights = three_layouts(b.to(dtype));
    for (const Tensor& left : three_layouts(a.to(dtype))) {
      for (const Tensor& right : rights) {
        ASSERT_TRUE(tg::all(tg::matmul(left, right) == expected).item<bool>())
            << a_shape << " by " << b_shape << ", " << dtype << ", strides " << left.strides()
            << " and " << right.strides();
      }
    }
  }
}

TEST(Products, EveryKernelIsExactInEveryLayout) {
  tg::manual_seed(1);
  for (const auto& [rows, depth, columns] : kProductShapes) {
    expect_exact_products({rows, depth}, {depth, columns},
                          {DType::Float32, DType::Float64, DType::BFloat16, DType::Float16});
    expect_exact_products({rows, depth}, {depth, columns}, {DType::Complex64, DType::Complex128});
  }
}

TEST(Products, StacksOfSmallMatricesAreExact) {
  tg::manual_seed(2);
  for (const auto& [rows, depth, columns] :
       {ProductShape{2, 2, 2}, {3, 3, 1}, {4, 5, 7}, {16, 16, 16}, {17, 3, 4}}) {
    expect_exact_products({2, 11, rows, depth}, {2, 11, depth, columns},
                          {DType::Float32, DType::Float64, DType::BFloat16, DType::Int16});
  }
  // The matrices of a lie apart, and those of b repeat.
  const Tensor a =
      small_whole_numbers({3, 10, 4, 4}, DType::Float16)[{tg::Slice(), tg::Slice(0, 10, 2)}];
  const Tensor b = small_whole_numbers({3, 1, 4, 3}, DType::Float16);
  EXPECT_TRUE(is_close(
      tg::matmul(a, b),
      rounded_to(product_by_loops(a, tg::broadcast_to(b, {3, 5, 4, 3})), DType::Float16), 0));
}

TEST(Products, TheBiasAndTheGradientsOfLinearAreExact) {
  tg::manual_seed(3);
  for (const DType dtype : {DType::BFloat16, DType::Complex64}) {
    for (const auto& [rows, depth, columns] : kProductShapes) {
      const Tensor x = small_whole_numbers({rows, depth}, dtype).requires_grad_();
      const Tensor weight = small_whole_numbers({columns, depth}, dtype).requires_grad_();
      const Tensor bias = small_whole_numbers({columns}, dtype);
      const Tensor grad = small_whole_numbers({rows, columns}, dtype);
      const Tensor out = tg::linear(x, weight, bias);
      out.backward(grad);
      const tg::NoGradGuard no_grad;
      const auto is_product = [&](const Tensor& found, const Tensor& exact) {
        return is_close(found, rounded_to(exact, dtype), 0) << dtype << ", " << found.shape();
      };
      EXPECT_TRUE(is_product(out, product_by_loops(x, tg::transpose(weight)) + bias));
      EXPECT_TRUE(is_product(x.grad(), product_by_loops(grad, tg::conj(weight))));
      EXPECT_TRUE(is_product(weight.grad(), product_by_loops(tg::transpose(grad), tg::conj(x))));
    }
  }
}

TEST(Products, TheGradientOfABroadcastStackIsSummedAsItIsMade) {
  tg::manual_seed(4);
  for (const DType dtype : {DType::BFloat16, DType::Float32, DType::Complex128}) {
    const Tensor a = small_whole_numbers({2, 1, 20, 64}, dtype).requires_grad_();
    const Tensor b = small_whole_numbers({5, 64, 4}, dtype).requires_grad_();
    const Tensor grad = small_whole_numbers({2, 5, 20, 4}, dtype);
    tg::matmul(a, b).backward(grad);
    const tg::NoGradGuard no_grad;
    const auto adjoints = [](const Tensor& x) {
      return tg::conj(tg::swapaxes(tg::broadcast_to(x, {2, 5, x.size(-2), x.size(-1)}), -1, -2));
    };
    EXPECT_TRUE(is_close(
        a.grad(), rounded_to(tg::sum(product_by_loops(grad, adjoints(b)), 1, true), dtype), 0));
    EXPECT_TRUE(
        is_close(b.grad(), rounded_to(tg::sum(product_by_loops(adjoints(a), grad), 0), dtype), 0));
  }
}

// A CPU's BFloat16 dot-product instruction would take these operands or their products for zero.
TEST(Products, TinyBFloat16OperandsCount) {
  tg::manual_seed(6);
  for (const auto& [left, right] :
       {std::pair{0x1p-130, 0x1p30}, {0x1p30, 0x1p-130}, {0x1p-64, 0x1p-64}}) {
    const Tensor a = small_whole_numbers({61, 35}, DType::BFloat16);
    const Tensor b = small_whole_numbers({35, 70}, DType::BFloat16);
    a.at(tg::Slice(55, 61)) *= left;
    const Tensor scaled = b * right;
    const Tensor expected = rounded_to(product_by_loops(a, scaled), DType::BFloat16);
    for (const Tensor& x : three_layouts(a)) {
      for (const Tensor& y : three_layouts(scaled)) {
        EXPECT_TRUE(tg::all(tg::matmul(x, y) == expected).item<bool>()) << left << " by " << right;
      }
    }
  }
}

TEST(Products, IntegersWrapWhereFloat64WouldRound) {
  const int64_t big = (int64_t{1} << 40) + 1;
  const Tensor x = tg::full({16, 16}, big, DType::Int64);
  EXPECT_EQ((tg::matmul(x, x)[{3, 5}].item<int64_t>()), 16 * (2 * (big - 1) + 1));
  const Tensor bytes = tg::full({17, 17}, 101, DType::Int8);
  EXPECT_EQ((tg::matmul(bytes, bytes)[{3, 5}].item<int64_t>()), 17 * 101 * 101 % 256);
}

TEST(Products, SixteenBitWeightsAreNotWidenedWhole) {
  const ThreadCount one(1);
  const Tensor weight = tg::ones({1024, 1024}, DType::BFloat16).requires_grad_();
  for (const int64_t rows : {1, 30}) {
    const Tensor x = tg::ones({rows, 1024}, DType::BFloat16).requires_grad_();
    tg::reset_peak_memory();
    const int64_t before = tg::memory_stats().live_bytes;
    tg::grad(tg::sum(tg::linear(x, weight)), x);
    EXPECT_LT(tg::memory_stats().peak_bytes - before, weight.numel());
  }
}

TEST(Products, SkinnyAndDeepOnesHaveTheSameBitsAtAnyThreadCount) {
  tg::manual_seed(5);
  for (const auto& [rows, depth, columns] :
       {ProductShape{5, 400, 701}, {701, 400, 5}, {9, 20000, 11}}) {
    const Tensor a = tg::randn({rows, depth});
    for (const Tensor& b : three_layouts(tg::randn({depth, columns}))) {
      const auto with_threads = [](int count, const Tensor& left, const Tensor& right) {
        const ThreadCount threads(count);
        return tg::matmul(left, right);
      };
      EXPECT_TRUE(is_identical(with_threads(3, a, b), with_threads(1, a, b)));
    }
  }
}

}  // namespace
}  // namespace test
