// Internal interface, open to grad_ops/src/maths/.
// Loops that convert 16-bit floats in registers, for formulas so cheap that a pass through a buffer
// would cost more than they do. Include it after <hwy/foreach_target.h>.

#if defined(TAPEGRAD_HALF_LOOP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_HALF_LOOP_INL_H
#undef TAPEGRAD_HALF_LOOP_INL_H
#else
#define TAPEGRAD_HALF_LOOP_INL_H
#endif

#include <algorithm>
#include <limits>

#include "ops/src/maths/kernels/vector_loop-inl.h"
#include "tensor/src/loops/half-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::HWY_NAMESPACE {

/// Whether a formula's results need rounding to 16 bits, or fit whenever its inputs do.
enum class Results { Rounded, Exact };

template <class Formula, class Half, Results kResults>
struct HalfStep {
  using D = hn::ScalableTag<float>;
  static constexpr size_t kSize = hn::MaxLanes(D());

  template <class... In>
  static HWY_INLINE void run(Half* out, const In*... in) {
    store_rounded(Formula()(D(), load_widened(D(), in)...), D(), out);
  }
};

#if HWY_NATIVE_FMA
/// A lane holds two BFloat16. Computing the even elements and then the odd ones needs no shuffle.
template <class Formula, Results kResults>
struct HalfStep<Formula, BFloat16, kResults> {
  using D = hn::ScalableTag<float>;
  using Bits = hn::RebindToUnsigned<D>;
  static constexpr size_t kSize = 2 * hn::MaxLanes(D());

  template <bool Odd>
  static HWY_INLINE hn::Vec<D> load(const BFloat16* from) {
    const hn::Repartition<uint16_t, D> d16;
    const auto pairs = hn::BitCast(Bits(), hn::LoadU(d16, &from->bits));
    return hn::BitCast(
        D(), Odd ? hn::And(pairs, hn::Set(Bits(), 0xFFFF0000U)) : hn::ShiftLeft<16>(pairs));
  }

  /// A NaN loses its payload, which might round up into the exponent. That of a BFloat16 cannot.
  template <bool Odd>
  static HWY_INLINE hn::Vec<D> load(const float* from) {
    hn::Vec<D> parts[2];
    hn::LoadInterleaved2(D(), from, parts[0], parts[1]);
    const hn::Vec<D> x = parts[Odd ? 1 : 0];
    return hn::IfThenElse(hn::Eq(x, x), x, hn::Set(D(), std::numeric_limits<float>::quiet_NaN()));
  }

  /// Rounds the upper half to the nearest, and ties to even.
  static HWY_INLINE hn::Vec<Bits> rounded(hn::Vec<D> x) {
    const auto bits = hn::BitCast(Bits(), x);
    if constexpr (kResults == Results::Exact) return bits;
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(Bits(), 1));
    return hn::Add(hn::Add(bits, hn::Set(Bits(), 0x7FFF)), odd);
  }

  template <class... In>
  static HWY_INLINE void run(BFloat16* out, const In*... in) {
    const hn::Repartition<uint16_t, D> d16;
    const auto even = hn::ShiftRight<16>(rounded(Formula()(D(), load<false>(in)...)));
    const auto odd = rounded(Formula()(D(), load<true>(in)...));
    const auto pairs = hn::OrAnd(even, odd, hn::Set(Bits(), 0xFFFF0000U));
    hn::StoreU(hn::BitCast(d16, pairs), d16, &out->bits);
  }
};
#endif

/// An input of a 16-bit loop: a 16-bit tensor, or a number, which stays in Float32.
enum HalfInput { kHalf, kNumber };

template <Results kResults, HalfInput... kInputs>
struct HalfSignature {
  static constexpr size_t kCount = sizeof...(kInputs);

  template <class Formula, class Half>
  using Loop = SteppedLoop<HalfStep<Formula, Half, kResults>, Half,
                           std::conditional_t<kInputs == kHalf, Half, float>...>;
};

template <HalfInput... kInputs>
using Rounding = HalfSignature<Results::Rounded, kInputs...>;
template <HalfInput... kInputs>
using Exactly = HalfSignature<Results::Exact, kInputs...>;

/// `define` for a short formula, with 16-bit loops for each of some signatures.
template <class... Signatures, class Formula>
void define_with_halves(kernels::ElementKernel& kernel, Formula formula, float cost = kStreaming) {
  constexpr size_t kCount = std::max({Signatures::kCount...});
  if constexpr (HWY_NATIVE_FMA) {
    static const kernels::ElementLoop kLoops[] = {
        Signatures::template Loop<Formula, Float16>::at_cost(cost)...,
        Signatures::template Loop<Formula, BFloat16>::at_cost(cost)...};
    define<kCount>(kernel, cost, formula, kLoops);
  } else {
    define<kCount>(kernel, cost, formula);
  }
}

}  // namespace tapegrad::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
