#include <tapegrad/linalg.h>

#include <cmath>

#include "tests/ops/table/op_table.h"

namespace test {
namespace {

using Rows = std::vector<std::vector<Value>>;

Shape batch_of(const Array& x) {
  const std::vector<int64_t> sizes = x.shape;
  return std::vector<int64_t>(sizes.begin(), sizes.end() - 2);
}

Shape with_sizes(Shape shape, std::initializer_list<int64_t> more) {
  for (const int64_t size : more) shape.push_back(size);
  return shape;
}

/// The matrix at a position of a batch that x broadcasts to.
Rows matrix_at(const Array& x, const Position& at) {
  Rows rows(x.shape[-2], std::vector<Value>(x.shape[-1]));
  for (const Position& place : positions({x.shape[-2], x.shape[-1]})) {
    rows[place[0]][place[1]] = x.broadcast_at(with_sizes(at, {place[0], place[1]}));
  }
  return rows;
}

void store(Array& x, const Position& at, const Rows& rows) {
  for (const Position& place : positions({x.shape[-2], x.shape[-1]})) {
    x.at(with_sizes(at, {place[0], place[1]})) = rows[place[0]][place[1]];
  }
}

Array plain_matmul(Array a, Array b) {
  const bool a_is_vector = a.ndim() == 1;
  const bool b_is_vector = b.ndim() == 1;
  if (a_is_vector) a.shape = {1, a.numel()};
  if (b_is_vector) b.shape = {b.numel(), 1};
  Shape shape = broadcast_shape(batch_of(a), batch_of(b));
  const int64_t columns = b.shape[-1];
  Array out(with_sizes(shape, {a.shape[-2], columns}), a.dtype);
  Value* sums = out.values.data();
  for (const Position& at : positions(shape)) {
    const Rows right = matrix_at(b, at);
    for (const std::vector<Value>& row : matrix_at(a, at)) {
      for (size_t k = 0; k < row.size(); ++k) {
        for (int64_t j = 0; j < columns; ++j) sums[j] += row[k] * right[k][j];
      }
      sums += columns;
    }
  }
  if (!a_is_vector) shape.push_back(a.shape[-2]);
  if (!b_is_vector) shape.push_back(columns);
  out.shape = shape;
  return out;
}

Array plain_linear(const Arrays& in) {
  Array transposed({in[1].shape[1], in[1].shape[0]}, in[1].dtype);
  for (const Position& at : positions(transposed.shape)) {
    transposed.at(at) = in[1].at({at[1], at[0]});
  }
  Array out = plain_matmul(in[0], transposed);
  for (int64_t i = 0; in.size() > 2 && i < out.numel(); ++i) {
    out.values[i] += in[2].values[i % in[2].numel()];
  }
  return out;
}

/// Gauss-Jordan elimination, which turns b into the solution. Returns the determinant.
Value eliminate(Rows a, Rows& b) {
  Value determinant = 1;
  for (size_t k = 0; k < a.size(); ++k) {
    for (size_t i = k + 1; i < a.size(); ++i) {
      if (std::abs(a[i][k]) <= std::abs(a[k][k])) continue;
      std::swap(a[i], a[k]);
      std::swap(b[i], b[k]);
      determinant = -determinant;
    }
    const Value pivot = a[k][k];
    determinant *= pivot;
    for (Value& x : a[k]) x /= pivot;
    for (Value& x : b[k]) x /= pivot;
    for (size_t i = 0; i < a.size(); ++i) {
      const Value factor = i == k ? 0 : a[i][k];
      for (size_t j = 0; j < a.size(); ++j) a[i][j] -= factor * a[k][j];
      for (size_t j = 0; j < b[i].size(); ++j) b[i][j] -= factor * b[k][j];
    }
  }
  return determinant;
}

Array plain_solve(const Array& a, Array b) {
  const bool is_vector = b.ndim() == 1;
  if (is_vector) b.shape.push_back(1);
  const Shape batch = broadcast_shape(batch_of(a), batch_of(b));
  Array out(with_sizes(batch, {b.shape[-2], b.shape[-1]}), as_floating(a.dtype));
  for (const Position& at : positions(batch)) {
    Rows solution = matrix_at(b, at);
    eliminate(matrix_at(a, at), solution);
    store(out, at, solution);
  }
  if (is_vector) out.shape = with_sizes(batch, {b.numel()});
  return out;
}

Array plain_inv(const Array& a) {
  Array identity({a.shape[-1], a.shape[-1]}, a.dtype);
  for (int64_t i = 0; i < a.shape[-1]; ++i) identity.at({i, i}) = 1;
  return plain_solve(a, identity);
}

Array plain_cholesky(const Array& x) {
  Array out(x.shape, as_floating(x.dtype));
  for (const Position& at : positions(batch_of(x))) {
    const Rows a = matrix_at(x, at);
    Rows lower(a.size(), std::vector<Value>(a.size()));
    for (size_t i = 0; i < a.size(); ++i) {
      for (size_t j = 0; j <= i; ++j) {
        Value rest = (a[i][j] + std::conj(a[j][i])) / 2.0;
        for (size_t k = 0; k < j; ++k) rest -= lower[i][k] * std::conj(lower[j][k]);
        lower[i][j] = i == j ? std::sqrt(rest.real()) : rest / lower[j][j];
      }
    }
    store(out, at, lower);
  }
  return out;
}

Arrays plain_slogdet(const Array& a) {
  const DType dtype = as_floating(a.dtype);
  Arrays out{Array(batch_of(a), dtype), Array(batch_of(a), as_real(dtype))};
  for (const Position& at : positions(batch_of(a))) {
    Rows nothing(a.shape[-1]);
    const Value determinant = eliminate(matrix_at(a, at), nothing);
    out[0].at(at) = determinant / std::abs(determinant);
    out[1].at(at) = std::log(std::abs(determinant));
  }
  return out;
}

Array plain_det(const Array& a) {
  Array out(batch_of(a), as_floating(a.dtype));
  for (const Position& at : positions(out.shape)) {
    Rows nothing(a.shape[-1]);
    out.at(at) = eliminate(matrix_at(a, at), nothing);
  }
  return out;
}

Array plain_matrix_power(const Array& a, int64_t n) {
  const Array base = n < 0 ? plain_inv(a) : a;
  Array out = base;
  for (const Position& at : positions(n == 0 ? a.shape : Shape{0})) {
    out.at(at) = at[-2] == at[-1] ? 1 : 0;
  }
  for (int64_t i = 1; i < std::abs(n); ++i) out = plain_matmul(out, base);
  return out;
}

/// The whole matrices that `solve_triangular` solves with.
Array triangles_of(const Array& a, const tg::SolveTriangularOptions& options) {
  Array out(a.shape, a.dtype);
  for (Position at : positions(a.shape)) {
    if (options.lower ? at[-2] < at[-1] : at[-2] > at[-1]) continue;
    const Value x = options.unit_diagonal && at[-2] == at[-1] ? 1 : a.at(at);
    if (options.adjoint) std::swap(at[-2], at[-1]);
    out.at(at) = options.adjoint ? std::conj(x) : x;
  }
  return out;
}

Array plain_cholesky_solve(const Arrays& in) {
  const Array lower = triangles_of(in[0], {.lower = true});
  const Array upper = triangles_of(in[0], {.lower = true, .adjoint = true});
  return plain_solve(plain_matmul(lower, upper), in[1]);
}

/// Well conditioned: one element of each row, `shift` places on from the diagonal, dominates it.
Input dominant(const Shape& shape, int64_t shift) {
  return numbers(shape, -1, 1).adjusted([=](Array& a) {
    const int64_t n = a.shape[-1];
    for (const Position& at : positions(a.shape)) {
      if ((at[-2] + shift) % n == at[-1]) {
        a.at(at) += static_cast<double>(n + 2);
      } else if (a.dtype == DType::Bool) {
        a.at(at) = 0;
      }
    }
  });
}

Row& with_square_samples(Row& row, int64_t shift) {
  for (const Shape& shape :
       {Shape{3, 3}, Shape{2, 1, 2, 2}, Shape{1, 1}, Shape{0, 2, 2}, Shape{2, 0, 0}, Shape{4, 4}}) {
    row.sample({dominant(shape, shift)});
  }
  return row.large({dominant({6, 40, 40}, shift)})
      .timed({positive_definite({64, 64})}, {positive_definite({500, 500})})
      .timed({positive_definite({8, 32, 32})}, {positive_definite({256, 32, 32})})
      .timed(BY_ROWS(positive_definite({5 * n, 4, 4})))
      .refuses<tg::ShapeError>({numbers({2, 3})}, "[2, 3]")
      .refuses<tg::ShapeError>({numbers({3})}, "square");
}

Sample pair(const Shape& a, const Shape& b) {
  return {numbers(a, -1.5, 1.5), numbers(b, -1.5, 1.5)};
}

void add_product_rows() {
  const auto layer = [](int64_t batch, int64_t inputs, int64_t outputs) {
    return Sample{numbers({batch, inputs}), numbers({outputs, inputs}), numbers({outputs})};
  };
  op(OP(matmul, in[0], in[1]), [](const Arrays& in) { return plain_matmul(in[0], in[1]); })
      .excused(kPartialSums)
      .sample(pair({2, 3}, {3, 4}))
      .sample(pair({3}, {3}))
      .sample(pair({3}, {2, 3, 2}))
      .sample(pair({2, 2, 3}, {3}))
      .sample(pair({2, 2, 3}, {3, 2}))
      .sample(pair({2, 3}, {2, 3, 1}))
      .sample(pair({2, 1, 2, 3}, {3, 3, 2}))
      .sample(pair({13, 9}, {9, 37}))
      .sample(pair({2, 35}, {35, 2}))
      .sample(pair({1, 6}, {6, 35}))
      .sample(pair({2, 0}, {0, 3}))
      .sample(pair({0, 2}, {2, 3}))
      .sample(pair({0, 2, 2}, {2, 3}))
      .sample(pair({0}, {0}))
      .large(pair({59, 263}, {263, 271}))
      .large(pair({23, 17, 29}, {23, 29, 19}))
      .large(pair({301, 307}, {307}))
      .large(pair({307}, {307, 301}))
      .timed(pair({96, 128}, {128, 128}), pair({384, 768}, {768, 512}))
      .timed(pair({200, 200}, {200, 200}), pair({1024, 1024}, {1024, 1024}))
      .timed(pair({8, 32, 64}, {8, 64, 32}), pair({48, 128, 64}, {48, 64, 128}))
      .timed(pair({500, 4, 4}, {500, 4, 4}), pair({50000, 4, 4}, {50000, 4, 4}))
      .timed(BY_ROWS(numbers({n, 500}), numbers({500})))
      .timed(BY_ROWS(numbers({n}), numbers({n, 500})))
      .timed(BY_ROWS(numbers({500 * n}), numbers({500 * n})))
      .timed(BY_ROWS(numbers({8 * n, 64}), numbers({64, 10})))
      .refuses<tg::ShapeError>(pair({2, 3}, {2, 3}), "3 and 2")
      .refuses<tg::ShapeError>(pair({}, {3}), "[]")
      .refuses<tg::ShapeError>(pair({2, 2, 2}, {3, 2, 2}), "broadcast");
  op(OP(linear, in[0], in[1], if_given(in, 2)), plain_linear)
      .excused(kPartialSums)
      .sample(pair({2, 3}, {4, 3}))
      .sample({numbers({2, 2, 3}), numbers({19, 3}), numbers({19})})
      .sample({numbers({3}), numbers({2, 3}), numbers({2})})
      .sample({numbers({2, 0}), numbers({3, 0}), numbers({3})})
      .sample({numbers({0, 2}), numbers({3, 2}), numbers({3})})
      .large({numbers({61, 271}, -1, 1), numbers({70, 271}, -1, 1), numbers({70})})
      .timed(layer(32, 256, 128), layer(128, 768, 1536))
      .timed(layer(1, 256, 256), layer(1, 768, 3072))
      .timed(layer(8, 256, 256), layer(8, 768, 3072))
      .refuses<tg::ShapeError>(pair({2, 3}, {3, 2}), "[3, 2]")
      .refuses<tg::ShapeError>({numbers({2, 3}), numbers({2, 3}), numbers({3})}, "bias");
  op(OP(outer, in[0], in[1]),
     [](Arrays in) {
       in[0].shape = {in[0].numel(), 1};
       in[1].shape = {1, in[1].numel()};
       return plain_matmul(in[0], in[1]);
     })
      .excused(kPartialSums)
      .sample(pair({3}, {2, 2}))
      .sample(pair({0}, {}))
      .large(pair({263}, {301}))
      .timed(BY_ROWS(numbers({n}), numbers({500})));
}

void add_factorization_rows() {
  const Input singular = numbers_of({2, 2, 2}, {1, 0, 0, 1, 1, 2, 2, 4});
  op(OP(solve, in[0], in[1]), [](const Arrays& in) { return plain_solve(in[0], in[1]); })
      .excused(kPartialSums)
      .sample({dominant({3, 3}, 1), numbers({3, 2})})
      .sample({dominant({2, 3, 3}, 2), numbers({3})})
      .sample({dominant({2, 1, 2, 2}, 1), numbers({3, 2, 1})})
      .sample({dominant({2, 2}, 0), numbers({2, 0})})
      .sample({dominant({0, 0}, 0), numbers({0})})
      .large({dominant({3, 1, 40, 40}, 7), numbers({3, 40, 9})})
      .timed({positive_definite({64, 64}), numbers({64, 16})},
             {positive_definite({500, 500}), numbers({500, 100})})
      .timed({positive_definite({64, 64}), numbers({64})},
             {positive_definite({500, 500}), numbers({500})})
      .timed(BY_ROWS(positive_definite({5 * n, 3, 3}), numbers({5 * n, 3, 1})))
      .refuses<tg::ValueError>({singular, numbers({2})}, "the matrix at [1] of a is singular")
      .refuses<tg::ShapeError>(pair({2, 2}, {3}), "[3]")
      .refuses<tg::ShapeError>(pair({2, 2, 2}, {3, 2, 2}), "broadcast");
  with_square_samples(op(OP(inv, in[0]), [](const Arrays& in) { return plain_inv(in[0]); }), 1)
      .refuses<tg::ValueError>({singular}, "singular");
  with_square_samples(
      op(OP(cholesky, in[0]), [](const Arrays& in) { return plain_cholesky(in[0]); }), 0)
      .excused({"partial products", kHuge | kTiny, Excuse::Covers::Gradients,
                only(DType::Float64) | only(DType::Complex128)})
      .refuses<tg::ValueError>({numbers_of({2, 2}, {1, 2, 2, 1})}, "a is not positive definite")
      .refuses<tg::ValueError>({numbers_of({2, 2}, {1, NAN, 0, 1})}, "not positive definite");
  with_square_samples(op(OP(slogdet, in[0]), [](const Arrays& in) { return plain_slogdet(in[0]); }),
                      1);
}

void add_triangle_rows() {
  const auto with_systems = [](Row& row) -> Row& {
    return row.sample({dominant({3, 3}, 0), numbers({3, 2})})
        .sample({dominant({2, 5, 5}, 0), numbers({5})})
        .sample({dominant({2, 1, 2, 2}, 0), numbers({3, 2, 1})})
        .sample({dominant({0, 0}, 0), numbers({0})})
        .large({dominant({3, 1, 70, 70}, 0), numbers({2, 70, 9})})
        .timed({positive_definite({64, 64}), numbers({64, 16})},
               {positive_definite({500, 500}), numbers({500, 100})})
        .timed({positive_definite({64, 64}), numbers({64, 1})},
               {positive_definite({500, 500}), numbers({500, 1})})
        .timed(BY_ROWS(positive_definite({5 * n, 3, 3}), numbers({5 * n, 3, 1})))
        .refuses<tg::ValueError>({numbers_of({2, 2, 2}, {1, 0, 0, 1, 1, 2, 2, 0}), numbers({2})},
                                 "the triangle at [1] is singular")
        .refuses<tg::ShapeError>(pair({2, 3}, {2}), "[2, 3]")
        .refuses<tg::ShapeError>(pair({2, 2, 2}, {3, 2, 2}), "broadcast");
  };
  const auto triangular = [](bool lower, bool unit, bool adjoint) -> Row& {
    return op(OP(solve_triangular, in[0], in[1],
                 OPTION(lower, lower) + OPTION(unit_diagonal, unit) + OPTION(adjoint, adjoint)),
              [=](const Arrays& in) {
                return plain_solve(triangles_of(in[0], {lower, unit, adjoint}), in[1]);
              });
  };
  with_systems(triangular(true, false, false))
      .excused(kPartialSums)
      .in_peer("torch",
               "lambda a, b, lower, unit_diagonal, adjoint: torch.linalg.solve_triangular("
               "a.mH if adjoint else a, b, upper=lower == adjoint, unitriangular=unit_diagonal)")
      .in_peer("paddle",
               "lambda a, b, lower, unit_diagonal, adjoint: paddle.linalg.triangular_solve("
               "a.conj() if adjoint else a, b, not lower, adjoint, unit_diagonal)");
  for (const bool unit : {false, true}) {
    triangular(false, unit, !unit)
        .excused(kPartialSums)
        .sample({dominant({3, 3}, 0), numbers({2, 3, 2})});
  }
  with_systems(op(OP(cholesky_solve, in[0], in[1]), plain_cholesky_solve))
      .in_peer("torch", "lambda factor, b: torch.cholesky_solve(b, factor)")
      .in_peer("paddle", "lambda factor, b: paddle.linalg.cholesky_solve(b, factor)")
      .excused({"several factors", kHuge | kTiny | kMixed, Excuse::Covers::Gradients})
      .refuses<tg::ShapeError>(pair({3}, {3, 3}), "swap them")
      .refuses<tg::ShapeError>(pair({3, 2}, {3, 3}), "swap them");
}

void add_power_and_det_rows() {
  const auto power = [](int64_t n) -> Row& {
    return op(OP(matrix_power, in[0], n),
              [=](const Arrays& in) { return plain_matrix_power(in[0], n); });
  };
  power(3)
      .excused({"several factors", kHuge | kTiny | kMixed | kEqual})
      .sample({numbers({2, 3, 3}, -1.5, 1.5)})
      .sample({numbers({0, 2, 2})})
      .large({numbers({6, 40, 40}, -0.3, 0.3)})
      .timed({positive_definite({64, 64})}, {positive_definite({500, 500})})
      .timed(BY_ROWS(positive_definite({5 * n, 4, 4})))
      .refuses<tg::ShapeError>({numbers({2, 3})}, "square");
  power(-2)
      .excused({"several factors", kHuge | kTiny | kMixed | kEqual})
      .sample({dominant({2, 2, 2}, 1)})
      .refuses<tg::ValueError>({numbers_of({2, 2}, {1, 2, 2, 4})}, "singular");
  for (const int64_t n : {0, 1}) power(n).sample({numbers({2, 2, 2})});

  Row& det = op(OP(det, in[0]), [](const Arrays& in) { return plain_det(in[0]); });
  for (const Shape& shape :
       {Shape{3, 3}, Shape{4, 1, 2, 2}, Shape{1, 1}, Shape{0, 2, 2}, Shape{2, 0, 0}, Shape{4, 4}}) {
    det.sample({dominant(shape, 1)});
  }
  det.excused({"slope out of range", kHuge, Excuse::Covers::Gradients,
               only(DType::Float64) | only(DType::Complex128)})
      .large({numbers({6, 40, 40}, -1, 1).adjusted([](Array& a) {
        for (const Position& at : positions(a.shape)) {
          a.at(at) = a.at(at) / 40.0 + (at[-1] == (at[-2] + 1) % 40 ? 1.0 : 0.0);
        }
      })})
      .timed({positive_definite({16, 16})}, {positive_definite({100, 100})})
      .timed({positive_definite({8, 32, 32})}, {positive_definite({256, 32, 32})})
      .timed(BY_ROWS(positive_definite({5 * n, 3, 3})))
      .refuses<tg::ShapeError>({numbers({2, 3})}, "square");
}

}  // namespace

OP_ROWS(linalg) {
  add_product_rows();
  add_factorization_rows();
  add_triangle_rows();
  add_power_and_det_rows();
  tested_by({"as_eigen"}, "Eigen.ViewsATensorWithAnyStrides");
  tested_by({"from_eigen"}, "Eigen.LendsItsMemoryToATensor");
}

}  // namespace test
