// Compiled once for each instruction set: include it after <hwy/highway.h>.
#if defined(TAPEGRAD_NUMBERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_NUMBERS_INL_H
#undef TAPEGRAD_NUMBERS_INL_H
#else
#define TAPEGRAD_NUMBERS_INL_H
#endif

#include "ops/src/common/rows-inl.h"
#include "ops/src/linalg/kernels/elimination.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {

/// A real or complex number in each lane, so that one kernel serves both. In memory, an imaginary
/// part lies `plane` elements after its real part, unless they are interleaved.
template <class T>
struct Numbers {
  using Part = PartOf<T>;
  using Tag = Full<Part>;
  static constexpr int kParts = std::is_floating_point_v<T> ? 1 : 2;
  static constexpr int64_t kCount = kLanes<Part>;

  hn::Vec<Tag> parts[kParts];

  static HWY_INLINE T get(const Part* from, int64_t plane) {
    if constexpr (kParts == 1) {
      return *from;
    } else {
      return {from[0], from[plane]};
    }
  }

  static HWY_INLINE void set(Part* to, int64_t plane, T x) {
    to[0] = std::real(x);
    if constexpr (kParts == 2) to[plane] = x.imag();
  }

  static HWY_INLINE Numbers load(const Part* from, int64_t plane) {
    Numbers x;
    x.parts[0] = hn::LoadU(Tag(), from);
    if constexpr (kParts == 2) x.parts[1] = hn::LoadU(Tag(), from + plane);
    return x;
  }

  HWY_INLINE void store(Part* to, int64_t plane) const {
    hn::StoreU(parts[0], Tag(), to);
    if constexpr (kParts == 2) hn::StoreU(parts[1], Tag(), to + plane);
  }

  static HWY_INLINE Numbers load_interleaved(const T* from, bool conjugate) {
    if constexpr (kParts == 1) {
      return load(from, 0);
    } else {
      Numbers x;
      hn::LoadInterleaved2(Tag(), reinterpret_cast<const Part*>(from), x.parts[0], x.parts[1]);
      if (conjugate) x.parts[1] = hn::Neg(x.parts[1]);
      return x;
    }
  }

  HWY_INLINE void store_interleaved(T* to, bool conjugate) const {
    if constexpr (kParts == 1) {
      store(to, 0);
    } else {
      hn::StoreInterleaved2(parts[0], conjugate ? hn::Neg(parts[1]) : parts[1], Tag(),
                            reinterpret_cast<Part*>(to));
    }
  }

  /// Subtracts `weight * x`, with fused multiply-adds.
  HWY_INLINE void subtract(const T& weight, const Numbers& x) {
    const auto real = hn::Set(Tag(), std::real(weight));
    parts[0] = hn::NegMulAdd(real, x.parts[0], parts[0]);
    if constexpr (kParts == 2) {
      const auto imag = hn::Set(Tag(), weight.imag());
      parts[0] = hn::MulAdd(imag, x.parts[1], parts[0]);
      parts[1] = hn::NegMulAdd(imag, x.parts[0], hn::NegMulAdd(real, x.parts[1], parts[1]));
    }
  }

  static HWY_INLINE Numbers repeated(const T& value) {
    Numbers x;
    x.parts[0] = hn::Set(Tag(), std::real(value));
    if constexpr (kParts == 2) x.parts[1] = hn::Set(Tag(), value.imag());
    return x;
  }

  static HWY_INLINE Numbers of_real(hn::Vec<Tag> real) {
    Numbers x;
    x.parts[0] = real;
    if constexpr (kParts == 2) x.parts[1] = hn::Zero(Tag());
    return x;
  }

  static HWY_INLINE Numbers choose(hn::Mask<Tag> first, Numbers a, const Numbers& b) {
    for (int i = 0; i < kParts; ++i) a.parts[i] = hn::IfThenElse(first, a.parts[i], b.parts[i]);
    return a;
  }

  HWY_INLINE Numbers operator+(Numbers x) const {
    for (int i = 0; i < kParts; ++i) x.parts[i] = hn::Add(parts[i], x.parts[i]);
    return x;
  }

  HWY_INLINE Numbers operator-(Numbers x) const {
    for (int i = 0; i < kParts; ++i) x.parts[i] = hn::Sub(parts[i], x.parts[i]);
    return x;
  }

  HWY_INLINE Numbers operator*(const Numbers& x) const {
    if constexpr (kParts == 1) {
      return {hn::Mul(parts[0], x.parts[0])};
    } else {
      return {hn::Sub(hn::Mul(parts[0], x.parts[0]), hn::Mul(parts[1], x.parts[1])),
              hn::Add(hn::Mul(parts[0], x.parts[1]), hn::Mul(parts[1], x.parts[0]))};
    }
  }

  HWY_INLINE Numbers over(hn::Vec<Tag> real) const {
    Numbers x;
    for (int i = 0; i < kParts; ++i) x.parts[i] = hn::Div(parts[i], real);
    return x;
  }

  HWY_INLINE Numbers conjugate() const {
    Numbers x = *this;
    if constexpr (kParts == 2) x.parts[1] = hn::Neg(parts[1]);
    return x;
  }

  /// The square of the modulus.
  HWY_INLINE hn::Vec<Tag> norm() const { return (*this * conjugate()).parts[0]; }

  /// What pivots are chosen by: the sum of the parts' magnitudes.
  HWY_INLINE hn::Vec<Tag> size() const {
    if constexpr (kParts == 1) {
      return hn::Abs(parts[0]);
    } else {
      return hn::Add(hn::Abs(parts[0]), hn::Abs(parts[1]));
    }
  }
};

}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
