#pragma once

#include <tapegrad/decompositions.h>

#include <optional>

#include "tests/ops/table/op_table.h"

// References in long double, for small matrices whose values are distinct and not zero. They share
// no algorithm with the ops: eigenvalues are the roots of a determinant.
namespace test {

Arrays plain_qr(const Array& a);
/// Without the further vectors of `full_matrices`.
Arrays plain_svd(const Array& a);
Arrays plain_eigh(const Array& a, bool upper);
Arrays plain_eig(const Array& a);
/// The pseudo-inverse, and the rank.
Arrays plain_pinv(const Array& a, double rtol);
/// For a single matrix a.
Arrays plain_lstsq(const Array& a, Array b);
/// An order of zero is the Frobenius norm, and none the nuclear norm.
Array plain_matrix_norm(const Array& a, std::optional<double> ord, bool keepdim);

}  // namespace test
