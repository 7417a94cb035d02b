#pragma once

#include <tapegrad/tensor.h>

#include <bit>
#include <cstdint>

namespace tapegrad {

/// A running 64-bit hash, to tell whether two runs agree without keeping what the first gave.
class Fingerprint {
 public:
  void add(uint64_t word) { state_ = (std::rotl(state_, 29) ^ word) * 0x9e3779b97f4a7c15; }
  void add(const Shape& shape, DType dtype);

  /// Of x's shape, dtype and bits, whatever its strides.
  static Fingerprint of(const Tensor& x);

  bool operator==(const Fingerprint&) const = default;

 private:
  uint64_t state_ = 1;
};

}  // namespace tapegrad
