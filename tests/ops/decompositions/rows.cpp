#include <tapegrad/decompositions.h>

#include <cmath>

#include "tests/ops/decompositions/plain_decompositions.h"

namespace test {

template <>
inline constexpr auto kEnumNames<tg::MatrixNorm> = std::array{"fro", "nuc"};

namespace {

// Two sides of one row of docs/numerics.md.
constexpr Excuse kGradientRange{"whole matrices", kHuge | kTiny | kEqual | kMixed,
                                Excuse::Covers::Gradients};
constexpr Excuse kSmallElements{"whole matrices", kTiny | kMixed};

/// Its values lie apart from one another and from zero, in every dtype. With `turning`, two of a
/// real matrix's eigenvalues are complex.
Input separated(const Shape& shape, bool turning = false) {
  return numbers(shape, -1, 1).adjusted([=](Array& a) {
    for (const Position& at : positions(a.shape)) {
      const int64_t i = at[-2], j = at[-1];
      if (a.dtype == DType::Bool) {
        a.at(at) = std::abs(i - j) == 1 || i + j == 0 ? 1 : 0;
      } else if (i == j) {
        a.at(at) += static_cast<double>(4 * i + 3);
      } else if (turning && i + j == 1 && !is_unsigned(a.dtype)) {
        a.at(at) += i == 0 ? 5 : -5;
      }
    }
  });
}

Row& with_matrix_refusals(Row& row) {
  return row.in_peer("paddle", "None")
      .refuses<tg::ShapeError>({numbers({3})}, "[3]")
      .refuses<tg::ValueError>({numbers_of({2, 2}, {1, 2, 3, NAN})}, "NaN at [1, 1]")
      .refuses<tg::ValueError>({numbers_of({2, 1, 1}, {1, HUGE_VAL})}, "at [1, 0, 0]");
}

Row& with_eigenvalue_samples(Row& row, bool turning) {
  for (const Shape& shape :
       {Shape{3, 3}, Shape{2, 1, 2, 2}, Shape{1, 1}, Shape{0, 2, 2}, Shape{2, 0, 0}}) {
    row.sample({separated(shape, turning)});
  }
  return with_matrix_refusals(row).refuses<tg::ShapeError>({numbers({2, 3})}, "square");
}

Row& with_oblong_samples(Row& row) {
  for (const Shape& shape : {Shape{3, 3}, Shape{2, 3, 2}, Shape{2, 3}, Shape{1, 1}, Shape{0, 2, 2},
                             Shape{2, 0}, Shape{2, 0, 3}}) {
    row.sample({separated(shape)});
  }
  return with_matrix_refusals(row);
}

Row& with_many_matrices(Row& row, int64_t extra_rows = 0) {
  return row.large({separated({24, 5 + extra_rows, 5})})
      .timed({numbers({48 + 8 * extra_rows, 48})}, {numbers({256 + 64 * extra_rows, 256})})
      .timed(BY_ROWS(numbers({n, 3 + extra_rows, 3})));
}

void add_factor_rows() {
  with_many_matrices(
      with_oblong_samples(op(OP(qr, in[0]), [](const Arrays& in) { return plain_qr(in[0]); })), 2)
      .excused(kGradientRange);
  with_many_matrices(with_oblong_samples(op(OP(svd, in[0], OPTION(full_matrices, false)),
                                            [](const Arrays& in) { return plain_svd(in[0]); })),
                     2)
      .excused(kGradientRange)
      .excused(kSmallElements);
  with_many_matrices(with_oblong_samples(
      op(OP(svdvals, in[0]), [](const Arrays& in) { return plain_svd(in[0])[1]; })));
  for (const bool upper : {false, true}) {
    Row& both = op(OP(eigh, in[0], OPTION(upper, upper)),
                   [=](const Arrays& in) { return plain_eigh(in[0], upper); });
    Row& values = op(OP(eigvalsh, in[0], OPTION(upper, upper)),
                     [=](const Arrays& in) { return plain_eigh(in[0], upper)[0]; });
    both.excused(kGradientRange).excused(kSmallElements);
    for (Row* row : {&both, &values}) {
      with_eigenvalue_samples(*row, false);
      if (!upper) with_many_matrices(*row);
    }
  }
  with_many_matrices(
      with_eigenvalue_samples(op(OP(eig, in[0]), [](const Arrays& in) { return plain_eig(in[0]); }),
                              true))
      .excused(kGradientRange)
      .excused(kSmallElements);
  with_many_matrices(with_eigenvalue_samples(
      op(OP(eigvals, in[0]), [](const Arrays& in) { return plain_eig(in[0])[0]; }), true));
}

void add_least_squares_rows() {
  with_many_matrices(
      with_oblong_samples(
          op(OP(pinv, in[0]), [](const Arrays& in) { return plain_pinv(in[0], 0)[0]; })),
      2)
      .excused(kSmallElements)
      .refuses<tg::ValueError>({numbers({2, 2})}, CALL(tg::pinv(in[0], {.rtol = NAN})), "rtol")
      .refuses<tg::ShapeError>({numbers({2, 2, 2}), numbers({3})},
                               CALL(tg::pinv(in[0], {.rtol = in[1]})), "[3]");
  op(OP(pinv, in[0], OPTION(rtol, 0.83)),
     [](const Arrays& in) { return plain_pinv(in[0], 0.83)[0]; })
      .sample({separated({3, 2})})
      .excused(kSmallElements)
      .sample({separated({2, 3})});
  with_many_matrices(
      with_oblong_samples(op(OP(matrix_rank, in[0], OPTION(rtol, 0.47)),
                             [](const Arrays& in) { return plain_pinv(in[0], 0.47)[1]; })))
      .no_gradient();
  op(OP(lstsq, in[0], in[1]), [](const Arrays& in) { return plain_lstsq(in[0], in[1]); })
      .in_peer("paddle", "None")
      .in_peer("torch", "lambda a, b: torch.linalg.lstsq(a, b, driver='gelsd')")
      .excused(kGradientRange)
      .excused(kSmallElements)
      .sample({separated({4, 2}), numbers({4, 2})})
      .sample({separated({3, 2}), numbers({3})})
      .sample({separated({2, 3}), numbers({2, 1})})
      .sample({separated({2, 2}), numbers({2, 0})})
      .sample({separated({0, 2}), numbers({0})})
      .large({separated({3000, 4}), numbers({3000, 3})})
      .timed(BY_ROWS(numbers({2 * n, 32}), numbers({2 * n, 4})))
      .refuses<tg::ShapeError>({numbers({3, 2}), numbers({2})}, "b needs [3]")
      .refuses<tg::ShapeError>({numbers({2, 2, 2}), numbers({3, 2, 2})}, "broadcast");
}

void add_matrix_norm_rows() {
  const auto with_samples = [](Row& row) -> Row& {
    return row.sample({separated({2, 3, 2})}).sample({separated({0, 1, 2})});
  };
  with_samples(op(OP(matrix_norm, in[0]),
                  [](const Arrays& in) { return plain_matrix_norm(in[0], 0, false); }))
      .in_peer("numpy",
               "lambda a, ord='fro', keepdim=False: np.linalg.norm(a, ord, (-2, -1), keepdim)")
      .in_peer("paddle", "None")
      .sample({numbers({2, 0})})
      .large({numbers({8, 120, 110})})
      .timed(BY_ROWS(numbers({n, 20, 25})))
      .refuses<tg::ShapeError>({numbers({3})}, "[3]")
      .refuses<tg::ValueError>({numbers({2, 2})}, CALL(tg::matrix_norm(in[0], {.ord = 3})), "is 3")
      .refuses<tg::ShapeError>({numbers({2, 0})}, CALL(tg::matrix_norm(in[0], {.ord = -2})),
                               "empty");
  with_samples(op(OP(matrix_norm, in[0], OPTION(ord, tg::MatrixNorm::Nuclear)),
                  [](const Arrays& in) { return plain_matrix_norm(in[0], std::nullopt, false); }));
  for (const double ord : {1.0, -1.0, 2.0, -2.0, HUGE_VAL, -HUGE_VAL}) {
    Row& row =
        with_samples(op(OP(matrix_norm, in[0], OPTION(ord, ord) + OPTION(keepdim, ord < 0)),
                        [=](const Arrays& in) { return plain_matrix_norm(in[0], ord, ord < 0); }));
    if (ord == 1) row.timed(BY_ROWS(numbers({n, 20, 25})));
  }
}

}  // namespace

OP_ROWS(decompositions) {
  add_factor_rows();
  add_least_squares_rows();
  add_matrix_norm_rows();
}

}  // namespace test
