// Internal interface, open to grad_ops/src/decompositions/.
#pragma once

#include <tapegrad/tensor.h>

#include <cstdint>

// Decompositions of a contiguous stack of finite Float64 or Complex128 matrices, which is not
// empty. Each fills those of `out` that are defined, whose shapes say how many vectors are wanted.
//
// Note [Phases of vectors]
// A vector is defined only up to a sign or phase. We make one element, its *pivot*, real and
// positive. So the vectors are a function of the matrix, whose derivative serves any loss. The
// pivot is the largest element after `pivot_weight`, without which symmetric patterns such as
// (1, -1) would lie on a jump. A pair of singular vectors follows the shorter one, or else V.
namespace tapegrad::kernels {

/// Q, nothing and R; or U, S and Vh; or the eigenvectors, the eigenvalues and nothing.
struct Factors {
  Tensor left;
  Tensor values;
  Tensor right;
};

/// For a number or a tensor of positions.
template <class Position>
Position pivot_weight(const Position& position, int64_t length) {
  return 1.0 - position / (16.0 * static_cast<double>(length));
}

void householder_qr(const Tensor& a, const Factors& out);
void singular_values(const Tensor& a, const Factors& out);
/// Of the Hermitian matrices that have these lower triangles. The rest of `a` is zero.
void hermitian_eigenvalues(const Tensor& a, const Factors& out);
void general_eigenvalues(const Tensor& a, const Factors& out);

}  // namespace tapegrad::kernels
