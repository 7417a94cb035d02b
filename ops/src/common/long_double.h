// Internal interface, open to grad_ops/.
#pragma once

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cmath>
#include <complex>
#include <cstdint>
#include <type_traits>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "ops/src/common/complex_functions.h"
#include "tensor/src/memory/allocator.h"

// A kernel whose intermediate has left the range computes that element again in long double, whose
// exponents reach sixteen times as far as a double's.
namespace tapegrad::kernels {

template <class T>
using Extended =
    std::conditional_t<std::is_floating_point_v<T>, long double, std::complex<long double>>;

template <class T>
Extended<T> extended(T x) {
  return x;
}

template <class T>
class ExtendedRow {
 public:
  /// A copy of `count` elements, or just room for them if `from` is null.
  ExtendedRow(const T* from, int64_t count) : space_(count), count_(count) {
    if (from != nullptr) std::copy_n(from, count, data());
  }

  Extended<T>* data() const { return space_.data(); }
  void store(T* to) const {
    std::transform(data(), data() + count_, to, [](Extended<T> x) { return static_cast<T>(x); });
  }

 private:
  Scratch<Extended<T>> space_;
  int64_t count_;
};

/// The magnitude of the larger part, which unlike the modulus cannot overflow. NaN if either is.
template <class T>
auto size_of(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::abs(x);
  } else {
    return std::isnan(x.imag()) ? x.imag() : std::max(std::abs(x.real()), std::abs(x.imag()));
  }
}

/// Runs `compute`, which stores its results, and tells whether nothing overflowed or underflowed.
/// An underflow leaves no trace, and a test of each step would cost too much, so this asks the
/// processor.
template <class Compute>
bool stays_in_range(const Compute& compute) {
#ifdef __x86_64__
  // <cfenv> also reloads the x87 state, which takes 350 ns.
  constexpr unsigned kOutOfRange = _MM_EXCEPT_OVERFLOW | _MM_EXCEPT_UNDERFLOW;
  const unsigned before = _mm_getcsr();
  const unsigned earlier = before & kOutOfRange;
  if (earlier != 0) _mm_setcsr(before & ~kOutOfRange);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  compute();
  std::atomic_signal_fence(std::memory_order_seq_cst);
  const unsigned after = _mm_getcsr();
  if (earlier != 0) _mm_setcsr(after | earlier);
  return (after & kOutOfRange) == 0;
#else
  constexpr int kOutOfRange = FE_OVERFLOW | FE_UNDERFLOW;
  const bool was_raised = std::fetestexcept(kOutOfRange) != 0;
  std::fexcept_t earlier{};
  if (was_raised) {
    std::fegetexceptflag(&earlier, kOutOfRange);
    std::feclearexcept(kOutOfRange);
  }
  compute();
  const bool in_range = std::fetestexcept(kOutOfRange) == 0;
  if (was_raised) std::fesetexceptflag(&earlier, kOutOfRange);
  return in_range;
#endif
}

/// Calls `quick(row)` for each row, and then `careful(row)` for just those that left the range, so
/// that a row's bits do not depend on its neighbours. `quick` may be repeated.
template <class Quick, class Careful>
void compute_rows(int64_t first, int64_t last, const Quick& quick, const Careful& careful) {
  const auto all_rows = [&] {
    for (int64_t row = first; row < last; ++row) quick(row);
  };
  if (stays_in_range(all_rows)) return;
  if (last - first == 1) return careful(first);
  for (int64_t row = first; row < last; ++row) compute_rows(row, row + 1, quick, careful);
}

}  // namespace tapegrad::kernels
