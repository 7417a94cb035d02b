#include "tests/derivatives/common.h"

namespace test {
namespace {

class Sparse : public LeakChecked {};

Tensor tridiagonal(const Tensor& x) {
  Tensor y = -2 * tg::sin(x);
  y.at(Slice(1, {})) += x[Slice({}, -1)];
  y.at(Slice({}, -1)) += 3 * x[Slice(1, {})];
  return y;
}

/// A row of text for each output, with a # for each input that it can depend on.
std::string picture_of(const tg::TensorFunction& f, const Tensor& x) {
  const auto [rows, columns] = tg::jacobian_pattern(f, x);
  std::string text;
  for (int64_t row = 0; row < f(x).numel(); ++row) text += std::string(x.numel(), '.') + ' ';
  for (const int64_t at : (rows * (x.numel() + 1) + columns).to_vector<int64_t>()) text[at] = '#';
  return text;
}

TEST_F(Sparse, TakesThreePassesForALongTridiagonalMatrix) {
  constexpr int64_t kSize = 100'000;
  const Tensor x = normal({kSize});
  const auto [rows, columns, values, passes] = tg::sparse_jacobian(tridiagonal, x);
  EXPECT_EQ(passes, 3);
  const Tensor places = tg::arange(1, 3 * kSize - 1);
  EXPECT_TRUE(is_identical(rows, tg::floor_divide(places, 3)));
  EXPECT_TRUE(is_identical(columns, rows + tg::remainder(places, 3) - 1));
  const Tensor expected =
      tg::where(rows == columns, -2 * tg::cos(x)[rows], tg::where(rows > columns, 1, 3));
  EXPECT_TRUE(is_close(values, expected, 1e-15));
}

TEST_F(Sparse, FindsAPatternInMemoryThatIsLinearInItsEntries) {
  const auto running_total = [](const Tensor& x) {
    Tensor total = x[0];
    for (int64_t i = 1; i < x.numel(); ++i) total = total + x[i];
    return total;
  };
  const auto last_of_cumsum = [](const Tensor& x) { return tg::cumsum(x)[-1]; };
  for (const tg::TensorFunction& f :
       std::vector<tg::TensorFunction>{tridiagonal, running_total, last_of_cumsum}) {
    const auto bytes_for = [&](int64_t size) {
      const int64_t before = tg::memory_stats().total_bytes;
      EXPECT_GE(tg::jacobian_pattern(f, tg::zeros({size})).rows.numel(), size);
      return tg::memory_stats().total_bytes - before;
    };
    EXPECT_LT(bytes_for(8'000), 10 * bytes_for(1'000));
  }
}

TEST_F(Sparse, HoldsEveryCandidateAndEveryEntryThatHappensToBeZero) {
  const Tensor x = doubles({0, 3, -1, 2});
  const auto pairs = [](const Tensor& at) { return tg::reshape(at, {2, 2}); };
  using In = const Tensor&;
  EXPECT_EQ(picture_of([](In at) { return at * tg::roll(at, 1); }, x * 0), "#..# ##.. .##. ..## ");
  EXPECT_EQ(picture_of(tg::relu, x), "#... .#.. ..#. ...# ");
  EXPECT_EQ(picture_of([](In at) { return tg::where(at > 0, at, at[0]); }, x),
            "#... ##.. #.#. #..# ");
  EXPECT_EQ(picture_of([&](In at) { return tg::max(pairs(at), 0); }, x), "#.#. .#.# ");
  EXPECT_EQ(picture_of([&](In at) { return tg::sort(pairs(at), 1); }, x), "##.. ##.. ..## ..## ");
  EXPECT_EQ(picture_of([&](In at) { return tg::topk(pairs(at), 1, 0).values; }, x), "#.#. .#.# ");
  EXPECT_EQ(picture_of(
                [](In at) {
                  return tg::max_pool2d(tg::reshape(at, {1, 1, 4}), {1, 2});
                },
                x),
            "##.. ..## ");
  EXPECT_EQ(picture_of([](In at) { return tg::floor(at) + at.detach(); }, x),
            ".... .... .... .... ");
}

TEST_F(Sparse, IsExactForStencilsGraphsAndScatters) {
  const Tensor x = doubles({0, 3, -1, 2});
  using In = const Tensor&;
  const auto filtered = [](In at) {
    return tg::conv2d(tg::reshape(at, {1, 1, 4}), tg::ones({1, 1, 1, 3}, DType::Float64), {},
                      {.padding = {0, 1}});
  };
  EXPECT_EQ(picture_of(filtered, x), "##.. ###. .### ..## ");
  const tg::Graph graph(tg::tensor({0, 3, 1}), tg::tensor({1, 1, 3}), 4);
  EXPECT_EQ(picture_of([&](In at) { return tg::send_u_recv(at, graph); }, x),
            ".... #..# .... .#.. ");
  EXPECT_EQ(picture_of(
                [](In at) {
                  return tg::segment_softmax(at, tg::tensor({0, 1, 1, 2}));
                },
                x),
            "#... .##. .##. ...# ");
  const auto largest = [](In at) {
    return tg::put_along_axis(at[Slice(0, 2)], tg::tensor({1, 1}), at[Slice(2, 4)], 0,
                              {.reduce = tg::Reduce::Amax, .include_self = false});
  };
  EXPECT_EQ(picture_of(largest, x), "#... ..## ");
  EXPECT_EQ(picture_of([](In at) { return tg::cumsum(at); }, x), "#... ##.. ###. #### ");

  const auto energy = [&](In at) {
    return tg::sum(tg::square(tg::conv2d(at, normal({1, 1, 2, 2}))));
  };
  const Tensor image = normal({1, 9, 9});
  const tg::SparseDerivative curvature = tg::sparse_hessian(energy, image);
  EXPECT_EQ(curvature.passes, 9);
  EXPECT_TRUE(is_close(dense_of(curvature, {81, 81}),
                       tg::reshape(tg::hessian(energy, image), {81, 81}), 1e-12));
}

TEST_F(Sparse, TakesLongRowsInReverse) {
  const auto arrowhead = [](const Tensor& x) {
    Tensor y = tg::exp(x) * x[0];
    y.at(0) = tg::sum(tg::square(x));
    return y;
  };
  EXPECT_EQ(tg::sparse_jacobian(arrowhead, normal({500})).passes, 3);
  expect_true_jacobian(arrowhead, normal({9}));
  const auto row_sums = [](const Tensor& x) { return tg::logsumexp(x, 1); };
  EXPECT_EQ(tg::sparse_jacobian(row_sums, normal({30, 40})).passes, 1);
  expect_true_jacobian(row_sums, normal({3, 20}));
}

TEST_F(Sparse, MatchesTheDenseMatrixOfRandomGathers) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    tg::Generator generator(seed);
    const auto size = static_cast<int64_t>(5 + 7 * seed);
    const Tensor reads =
        tg::randint(0, size, {size, static_cast<int64_t>(1 + seed % 19)}, generator);
    const Tensor writes = tg::randint(0, size, {size}, generator);
    const auto f = [&](const Tensor& x) {
      Tensor y = x;
      for (uint64_t round = 0; round <= seed % 3; ++round) {
        y = tg::index_add(y, writes, 0, tg::mean(tg::sin(y[reads]), 1));
      }
      return y;
    };
    const Tensor x = normal({size}, seed);
    const Tensor dense = tg::jacobian(f, x);
    const tg::SparseDerivative sparse = tg::sparse_jacobian(f, x);
    EXPECT_TRUE(is_identical(tg::stack({sparse.rows, sparse.columns}, 1), tg::nonzero(dense)))
        << seed;
    EXPECT_TRUE(is_close(dense_of(sparse, dense.shape()), dense, 1e-12)) << seed;
  }
}

TEST_F(Sparse, TakesAPatternInAnyOrderAndChecksIt) {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    const Tensor x = normal({50}).to(dtype);
    const tg::SparseDerivative found = tg::sparse_jacobian(tridiagonal, x);
    const auto with = [&](const Tensor& order) {
      return tg::sparse_jacobian(
          tridiagonal, x,
          {.pattern = {{found.rows[order].to(DType::Int32), found.columns[order]}}});
    };
    const Tensor all = tg::arange(found.rows.numel());
    const tg::SparseDerivative again = with(tg::concat({tg::flip(all), all}));
    EXPECT_TRUE(is_identical(again.columns, found.columns) &&
                is_identical(again.values, found.values));
    for (const int64_t missing : {0, 1, 70, 147}) {
      const std::string row = "row " + std::to_string(found.rows[missing].item<int64_t>());
      EXPECT_TRUE(
          throws<tg::ValueError>([&] { with(all[all != missing]); }, {"sparse_jacobian: ", row}));
    }
    EXPECT_TRUE(throws<tg::ValueError>([&] { with(all[Slice(0, 0)]); }, {"lacks an entry"}));
  }
}

TEST_F(Sparse, TakesAPatternThatIsSparserThanTheOpsShow) {
  const Tensor matrix = tg::eye(40) * 2 + tg::roll(tg::eye(40), 1, 0);
  const auto f = [&](const Tensor& x) { return tg::matmul(matrix, tg::tanh(x)); };
  const Tensor entries = tg::transpose(tg::nonzero(matrix));
  const tg::SparseDerivative sparse =
      tg::sparse_jacobian(f, tg::zeros({40}), {.pattern = {{entries[0], entries[1]}}});
  EXPECT_EQ(sparse.passes, 2);
  EXPECT_TRUE(is_identical(dense_of(sparse, {40, 40}), matrix));
}

TEST_F(Sparse, TakesItsOwnPatternWhereAllIsRounding) {
  const auto nearly_constant = [](const Tensor& x) { return tg::sum(tg::softmax(x, 1), 1); };
  const Tensor x = normal({20, 3});
  EXPECT_NO_THROW(tg::sparse_jacobian(nearly_constant, x,
                                      {.pattern = tg::jacobian_pattern(nearly_constant, x)}));
}

TEST_F(Sparse, ChecksEachRowAtItsOwnScale) {
  const tg::SparseOptions diagonal{.pattern = {{tg::arange(3), tg::arange(3)}}};
  const auto scaled = [](const Tensor& x) {
    return x * tg::tensor({1e9, 1.0, 1.0}) + tg::roll(x, 1) * tg::tensor({0.0, 0.01, 0.01});
  };
  EXPECT_TRUE(throws<tg::ValueError>([&] { tg::sparse_jacobian(scaled, tg::ones({3}), diagonal); },
                                     {"row 1"}));
  const auto steep = [](const Tensor& x) { return tg::sqrt(x) + tg::roll(x, 1); };
  EXPECT_TRUE(throws<tg::ValueError>([&] { tg::sparse_jacobian(steep, tg::zeros({3}), diagonal); },
                                     {"row 0"}));
  EXPECT_NO_THROW(tg::sparse_jacobian(tg::sqrt, tg::zeros({3}), diagonal));
}

TEST_F(Sparse, RefusesABadPattern) {
  const auto with = [](const Tensor& rows, const Tensor& columns) {
    return [=] { tg::sparse_jacobian(tridiagonal, normal({3}), {.pattern = {{rows, columns}}}); };
  };
  const Tensor good = tg::tensor({0, 1});
  EXPECT_TRUE(throws<tg::IndexError>(with(good, tg::tensor({0, 3})), {"(1, 3)", "3 by 3"}));
  EXPECT_TRUE(throws<tg::IndexError>(with(-good, good), {"(-1, 1)"}));
  EXPECT_TRUE(throws<tg::ShapeError>(with(good, tg::tensor({0})), {"one length"}));
  EXPECT_TRUE(throws<tg::DTypeError>(with(good, good * 1.0), {"Float32"}));
  EXPECT_TRUE(throws<tg::ValueError>(with(good, Tensor()), {"sparse_jacobian: "}));
}

TEST_F(Sparse, GivesNoEntriesForAConstantOrAnEmptyFunction) {
  for (const Tensor& x : {normal({3}), normal({0})}) {
    const auto constant = [](const Tensor&) { return tg::ones({2}); };
    const auto empty = [](const Tensor& at) { return at[Slice(0, 0)]; };
    for (const tg::SparseDerivative& sparse :
         {tg::sparse_jacobian(constant, x), tg::sparse_jacobian(empty, x)}) {
      EXPECT_EQ((Shape{sparse.rows.numel(), sparse.values.numel(), sparse.passes}),
                (Shape{0, 0, 0}));
    }
  }
}

}  // namespace
}  // namespace test
