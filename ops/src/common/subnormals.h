// Internal interface, open to grad_ops/src/linalg/.
#pragma once

#include <atomic>
#include <cstdint>
#include <limits>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

// Note [Lifting]
// Where the elements of a matrix die away, as a kernel matrix's do, an elimination meets subnormal
// numbers at every step, and on many x86 CPUs each costs as much as a hundred others. So it runs on
// operands times a power of two, with subnormal results flushed to zero. What is flushed would have
// been too small even for a subnormal number, so nothing is lost.
namespace tapegrad::kernels {

/// Makes every subnormal float or double a normal one.
template <class T>
inline constexpr T kLift = static_cast<T>(uint64_t{1} << std::numeric_limits<T>::digits);

/// While it lives, if it is wanted, subnormal results on this thread and its workers may be zeros.
class FlushedSubnormals {
 public:
  explicit FlushedSubnormals(bool wanted) : was_set_(wanted && !set_flushing(true)) {}
  FlushedSubnormals(const FlushedSubnormals&) = delete;
  FlushedSubnormals& operator=(const FlushedSubnormals&) = delete;
  ~FlushedSubnormals() {
    if (was_set_) set_flushing(false);
  }

 private:
  /// Returns whether it was on.
  static bool set_flushing([[maybe_unused]] bool on) {
#ifdef __x86_64__
    std::atomic_signal_fence(std::memory_order_seq_cst);
    const bool was_on = _MM_GET_FLUSH_ZERO_MODE() == _MM_FLUSH_ZERO_ON;
    _MM_SET_FLUSH_ZERO_MODE(on ? _MM_FLUSH_ZERO_ON : _MM_FLUSH_ZERO_OFF);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return was_on;
#else
    return false;
#endif
  }

  bool was_set_;
};

}  // namespace tapegrad::kernels
