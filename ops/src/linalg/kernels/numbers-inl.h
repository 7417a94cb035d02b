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

  /// Subtracts `weight * x`.
  HWY_INLINE void subtract(const T& weight, const Numbers& x) {
    const auto real = hn::Set(Tag(), std::real(weight));
    parts[0] = hn::NegMulAdd(real, x.parts[0], parts[0]);
    if constexpr (kParts == 2) {
      const auto imag = hn::Set(Tag(), weight.imag());
      parts[0] = hn::MulAdd(imag, x.parts[1], parts[0]);
      parts[1] = hn::NegMulAdd(imag, x.parts[0], hn::NegMulAdd(real, x.parts[1], parts[1]));
    }
  }

  HWY_INLINE Numbers times(const T& factor) const {
    const auto real = hn::Set(Tag(), std::real(factor));
    Numbers x;
    x.parts[0] = hn::Mul(real, parts[0]);
    if constexpr (kParts == 2) {
      const auto imag = hn::Set(Tag(), factor.imag());
      x.parts[0] = hn::NegMulAdd(imag, parts[1], x.parts[0]);
      x.parts[1] = hn::MulAdd(imag, parts[0], hn::Mul(real, parts[1]));
    }
    return x;
  }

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
