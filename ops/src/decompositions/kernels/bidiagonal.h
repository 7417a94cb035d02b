#pragma once

#include <cstdint>
#include <vector>

// The SVD of a real bidiagonal matrix, by Golub and Kahan's shifted QR steps. Eigen 3.4's BDCSVD
// is not used: it gets many matrices with repeated singular values wrong, and reports success.
namespace tapegrad::kernels {

/// Turns columns a and b into `cosine * a + sine * b` and `cosine * b - sine * a`.
struct Rotation {
  int32_t a;
  int32_t b;
  double cosine;
  double sine;
};

/// No element is far above one.
struct Bidiagonal {
  std::vector<double> diagonal;
  std::vector<double> above;
  bool wants_vectors;
  /// What makes U and V out of the identity, if those are wanted.
  std::vector<Rotation> left = {};
  std::vector<Rotation> right = {};
};

/// Leaves the singular values on the diagonal, with any signs and in any order. False if it did
/// not converge.
bool diagonalize(Bidiagonal& b);

/// Writes the rotated identity [n, n], with its column j at `out + places[j] * n`.
void multiply_out(const std::vector<Rotation>& rotations, const std::vector<int64_t>& places,
                  double* out);

}  // namespace tapegrad::kernels
