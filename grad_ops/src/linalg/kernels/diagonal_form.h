#pragma once

#include <tapegrad/tensor.h>

namespace tapegrad::kernels {

/// Gaussian elimination with complete pivoting finds two well-behaved matrices for which
/// `left a right` is a diagonal matrix D, whatever the rank of `a`. Their determinants are ±1, so
/// the derivatives of a's determinant follow from those of D's, which are products of its elements.
struct DiagonalForm {
  Tensor left;
  Tensor right;
  /// At [i, j], the product of D's diagonal without its elements i and j, with the sign that makes
  /// the whole product a's determinant. So [i, i] leaves out only one.
  Tensor minors;
};

/// For square matrices that are not empty, in double precision. One that is not finite gives NaNs.
DiagonalForm diagonal_form(const Tensor& a);

}  // namespace tapegrad::kernels
