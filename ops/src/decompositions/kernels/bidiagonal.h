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

/// The identity [n, n], turned by one rotation after another. Rows do not meet, so a few at a time
/// go through many rotations while they are in the cache.
class RotatedIdentity {
 public:
  /// Of size zero, it ignores rotations.
  explicit RotatedIdentity(int64_t size);

  void rotate(const Rotation& rotation) {
    if (size_ == 0) return;
    waiting_.push_back(rotation);
    if (std::ssize(waiting_) == 64 * size_) apply_waiting();
  }
  /// Writes column j to `out + places[j] * n`.
  void write(const std::vector<int64_t>& places, double* out);

 private:
  void apply_waiting();

  int64_t size_;
  int64_t height_;
  /// Each has `height_` rows, column by column.
  std::vector<double> bands_;
  std::vector<Rotation> waiting_;
};

/// No element is far above one.
struct Bidiagonal {
  std::vector<double> diagonal;
  std::vector<double> above;
  RotatedIdentity left;
  RotatedIdentity right;
};

/// Leaves the singular values on the diagonal, with any signs and in any order, and their vectors
/// in `left` and `right`. False if it did not converge.
bool diagonalize(Bidiagonal& b);

}  // namespace tapegrad::kernels
