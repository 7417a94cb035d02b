#include "ops/src/decompositions/kernels/bidiagonal.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// Works on one block [first, last] at a time, which has no zero above its diagonal.
class BidiagonalSteps {
 public:
  explicit BidiagonalSteps(Bidiagonal& b) : b_(b), d_(b.diagonal), e_(b.above) {}

  bool run() {
    int64_t steps_left = 30 * std::ssize(d_);
    for (last_ = std::ssize(d_) - 1; last_ > 0;) {
      for (first_ = last_; first_ > 0 && !splits_at(first_ - 1);) --first_;
      if (first_ > 0) e_[first_ - 1] = 0;
      if (first_ == last_) {
        --last_;
        continue;
      }
      if (--steps_left < 0) return false;
      double size = std::abs(d_[last_]);
      for (int64_t i = first_; i < last_; ++i) {
        size = std::max({size, std::abs(d_[i]), std::abs(e_[i])});
      }
      int64_t zero = last_;
      while (zero >= first_ && std::abs(d_[zero]) > kRounding * size) --zero;
      zero < first_ ? step(1 / size) : split_at_zero(zero);
    }
    return true;
  }

 private:
  static constexpr double kRounding = 0x1p-53;
  /// Squares of smaller numbers lose digits.
  static constexpr double kTiny = 1e-150;

  bool splits_at(int64_t i) const {
    return std::abs(e_[i]) <= std::max(kRounding * (std::abs(d_[i]) + std::abs(d_[i + 1])), kTiny);
  }

  /// The rotation that makes (x, y) into (x', 0). It sets x to x'.
  static Rotation turn(RotatedIdentity& vectors, int64_t a, int64_t b, double& x, double y) {
    Rotation rotation{static_cast<int32_t>(a), static_cast<int32_t>(b), 1, 0};
    double size = std::sqrt(x * x + y * y);
    if (size < kTiny) size = std::hypot(x, y);
    if (size < kTiny * kTiny) return rotation;
    rotation.cosine = x / size;
    rotation.sine = y / size;
    x = size;
    vectors.rotate(rotation);
    return rotation;
  }

  static void apply(const Rotation& rotation, double& x, double& y) {
    const double turned = rotation.cosine * x + rotation.sine * y;
    y = rotation.cosine * y - rotation.sine * x;
    x = turned;
  }

  /// The eigenvalue of the last 2 × 2 of `Bᵀ B` that is nearer its corner.
  double shift(double scale) const {
    const double before = last_ - 1 > first_ ? e_[last_ - 2] * scale : 0;
    const double p = d_[last_ - 1] * scale, q = e_[last_ - 1] * scale, r = d_[last_] * scale;
    const double corner = q * q + r * r;
    const double half = (before * before + p * p - corner) / 2;
    const double coupling = p * q * p * q;
    return corner - coupling / (half + std::copysign(std::sqrt(half * half + coupling), half));
  }

  /// Starts a bulge at the top, and chases it off the bottom.
  void step(double scale) {
    double lead = d_[first_] * scale * d_[first_] * scale - shift(scale);
    double bulge = d_[first_] * scale * e_[first_] * scale;
    for (int64_t i = first_; i < last_; ++i) {
      const Rotation right = turn(b_.right, i, i + 1, i > first_ ? e_[i - 1] : lead, bulge);
      apply(right, d_[i], e_[i]);
      apply(right, bulge = 0, d_[i + 1]);
      const Rotation left = turn(b_.left, i, i + 1, d_[i], bulge);
      apply(left, e_[i], d_[i + 1]);
      if (i + 1 < last_) apply(left, bulge = 0, e_[i + 1]);
    }
  }

  /// Clears the rest of the row that has a zero on the diagonal, or of the column if it is last.
  void split_at_zero(int64_t zero) {
    d_[zero] = 0;
    double bulge = std::exchange(e_[std::min(zero, last_ - 1)], 0);
    for (int64_t i = zero + 1; i <= last_; ++i) {
      const Rotation left = turn(b_.left, i, zero, d_[i], bulge);
      if (i < last_) apply(left, e_[i], bulge = 0);
    }
    for (int64_t i = last_ - 1; zero == last_ && i >= first_; --i) {
      const Rotation right = turn(b_.right, i, zero, d_[i], bulge);
      if (i > first_) apply(right, e_[i - 1], bulge = 0);
    }
  }

  Bidiagonal& b_;
  std::vector<double>& d_;
  std::vector<double>& e_;
  int64_t first_ = 0;
  int64_t last_ = 0;
};

void rotate_columns(double* __restrict a, double* __restrict b, int64_t rows, Rotation rotation) {
  for (int64_t i = 0; i < rows; ++i) {
    const double x = a[i], y = b[i];
    a[i] = rotation.cosine * x + rotation.sine * y;
    b[i] = rotation.cosine * y - rotation.sine * x;
  }
}

}  // namespace

bool diagonalize(Bidiagonal& b) { return BidiagonalSteps(b).run(); }

RotatedIdentity::RotatedIdentity(int64_t size)
    : size_(size),
      height_(std::clamp<int64_t>(size, 1, 32)),
      bands_(ceil_div(size, height_) * height_ * size) {
  for (int64_t i = 0; i < size; ++i) bands_[(i / height_ * size + i) * height_ + i % height_] = 1;
}

void RotatedIdentity::apply_waiting() {
  split_work(ceil_div(size_, height_), 0.3 * static_cast<double>(height_ * std::ssize(waiting_)),
             [&](int64_t begin, int64_t end) {
               for (int64_t top = begin * height_; top < end * height_; top += height_) {
                 double* const band = &bands_[top * size_];
                 for (const Rotation& rotation : waiting_) {
                   rotate_columns(band + rotation.a * height_, band + rotation.b * height_,
                                  std::min(height_, size_ - top), rotation);
                 }
               }
             });
  waiting_.clear();
}

void RotatedIdentity::write(const std::vector<int64_t>& places, double* out) {
  apply_waiting();
  for (int64_t top = 0; top < size_; top += height_) {
    for (int64_t j = 0; j < size_; ++j) {
      std::copy_n(&bands_[top * size_ + j * height_], std::min(height_, size_ - top),
                  out + places[j] * size_ + top);
    }
  }
}

}  // namespace tapegrad::kernels
