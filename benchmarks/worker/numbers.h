#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

namespace bench {

/// One stream of numbers (SplitMix64) for both libraries. It writes straight into their tensors,
/// so that making the inputs adds nothing to peak memory.
class Numbers {
 public:
  /// In [0, 1).
  double next() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return static_cast<double>(static_cast<int64_t>((bits ^ (bits >> 31)) >> 11)) * 0x1p-53;
  }

  /// Uniform in [low, high). Integers need a `low` of zero or more.
  template <class T>
  void fill(T* out, int64_t count, double low, double high) {
    std::generate_n(out, count, [&] { return static_cast<T>(low + (high - low) * next()); });
  }

  /// In [0, limit), with the chance of i close to proportional to 1 / (i + 1).
  template <class T>
  void fill_zipf(T* out, int64_t count, int64_t limit) {
    const double range = std::log(static_cast<double>(limit + 1));
    std::generate_n(out, count, [&] {
      return static_cast<T>(std::min(static_cast<int64_t>(std::exp(range * next())), limit) - 1);
    });
  }

 private:
  uint64_t state_ = 0;
};

/// The projection on a fixed random direction, which moves if an element is wrong or misplaced,
/// and the norm, against which to judge a difference.
using Checksum = std::pair<double, double>;

template <class T>
Checksum checksum_of(const T* values, int64_t count) {
  Numbers direction;
  double projection = 0;
  double squares = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double value = values[i];
    projection += value * (direction.next() < 0.5 ? -1 : 1);
    squares += value * value;
  }
  return {projection, std::sqrt(squares)};
}

}  // namespace bench
