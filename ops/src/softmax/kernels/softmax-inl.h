// Internal interface, open to grad_ops/src/softmax/.
// What softmax's forward and backward kernels share.
// Compiled once for each instruction set: include it after <hwy/highway.h>.
#if defined(TAPEGRAD_SOFTMAX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_SOFTMAX_INL_H
#undef TAPEGRAD_SOFTMAX_INL_H
#else
#define TAPEGRAD_SOFTMAX_INL_H
#endif

#include <limits>

#include "ops/src/common/groups-inl.h"
#include "ops/src/maths/kernels/vector_maths-inl.h"
#include "ops/src/softmax/kernels/softmax.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {

namespace vector_maths = tapegrad::HWY_NAMESPACE::vector_maths;

// The smallest shares of a softmax are subnormal, and many processors take a hundred times as long
// over a product that reads or gives such a number. So exponentials are kept lifted by a power of
// two, and only integer arithmetic brings a result back down.
inline constexpr int kLiftExponent = 64;
template <class T>
inline constexpr T kLift = 0x1p64;

template <class T>
HWY_INLINE hn::Mask<Full<T>> vanishes_in_exp(VectorOf<T> x) {
  return hn::Lt(x, hn::Set(Full<T>(), vector_maths::Constants<T>::kExpLowest));
}

/// `exp(x) * kLift`, for an x that is not positive; zero in the lanes `left_out`, which must
/// include those that vanish.
template <class T>
HWY_INLINE VectorOf<T> lifted_exp(VectorOf<T> x, hn::Mask<Full<T>> left_out) {
  const vector_maths::SplitExp<Full<T>> split(hn::IfThenZeroElse(left_out, x));
  const auto scale = hn::IfThenZeroElse(
      left_out, split.power_of_two(hn::Add(split.biased, hn::Set(Full<T>(), kLiftExponent))));
  return hn::MulAdd(split.growth(), scale, scale);
}

template <class T>
HWY_INLINE VectorOf<T> lifted_exp(VectorOf<T> x) {
  return lifted_exp<T>(x, vanishes_in_exp<T>(x));
}

/// Multiplies lifted numbers by a factor that is not negative, and brings them down.
template <class T>
class Lowering {
 public:
  using V = VectorOf<T>;

  HWY_INLINE explicit Lowering(V factor) {
    const Full<T> d;
    // A NaN, or a factor so large that a lifted product could overflow, is brought down itself.
    const auto has_room = hn::Lt(factor, hn::Set(d, 0x1p60));
    factor_ = hn::IfThenElse(has_room, factor, hn::Mul(factor, hn::Set(d, 1 / kLift<T>)));
    // Its exponent field is kLiftExponent.
    half_least_ =
        hn::IfThenElseZero(has_room, hn::Set(d, std::numeric_limits<T>::min() * kLift<T> / 2));
  }

  HWY_INLINE V operator()(V lifted) const {
    const Full<T> d;
    const hn::RebindToUnsigned<Full<T>> du;
    const V product = hn::Mul(lifted, factor_);
    // Where the result is subnormal the second is the larger, and has its digits in the low bits.
    const V aligned = hn::Max(product, hn::MulAdd(product, hn::Set(d, 0.5), half_least_));
    return hn::BitCast(d, hn::Sub(hn::BitCast(du, aligned), hn::BitCast(du, half_least_)));
  }

 private:
  V factor_;
  V half_least_;
};

}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
