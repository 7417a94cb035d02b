// Turns a formula for vectors of real and imaginary parts into loops. Only for the sets that
// have FMA. Include it after <hwy/foreach_target.h>.

#if defined(TAPEGRAD_COMPLEX_LOOP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_COMPLEX_LOOP_INL_H
#undef TAPEGRAD_COMPLEX_LOOP_INL_H
#else
#define TAPEGRAD_COMPLEX_LOOP_INL_H
#endif

#include <complex>

#include "ops/src/maths/function_table.h"
#include "ops/src/maths/kernels/vector_loop-inl.h"

#if HWY_NATIVE_FMA
HWY_BEFORE_NAMESPACE();
namespace tapegrad::HWY_NAMESPACE {

template <class V>
struct ComplexVector {
  V re, im;
};

/// Has `careful` compute the elements of `quick` that are not finite, and stores them all.
template <class Out, class... In>
HWY_NOINLINE void store_mended(const kernels::ElementKernel& careful, size_t count,
                               const Out* quick, Out* out, const In*... in) {
  using Complex = std::complex<double>;
  for (size_t i = 0; i < count; ++i) {
    std::conditional_t<std::is_floating_point_v<Out>, double, Complex> result = quick[i];
    if (!std::isfinite(std::real(result)) || !std::isfinite(std::imag(result))) {
      const Complex operands[kernels::kMaxInputs] = {in[i]...};
      const void* const inputs[] = {operands, operands + 1, operands + 2};
      careful[DType::Complex128].run(&result, inputs, 1);
    }
    out[i] = static_cast<Out>(result);
  }
}

template <auto Name, class Formula, class T>
struct ComplexStep {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  using Complex = std::complex<T>;
  static constexpr size_t kSize = hn::MaxLanes(D());

  /// Two vectors of pairs to one of each part, and back. It mixes up the numbers, which is quicker.
  static HWY_INLINE ComplexVector<V> transposed(V a, V b) {
    return {hn::OddEven(hn::DupEven(b), a), hn::OddEven(b, hn::DupOdd(a))};
  }

  static HWY_INLINE ComplexVector<V> load(const Complex* from) {
    const auto* parts = reinterpret_cast<const T*>(from);
    return transposed(hn::LoadU(D(), parts), hn::LoadU(D(), parts + kSize));
  }

  static HWY_INLINE void store(const ComplexVector<V>& z, T* parts) {
    const ComplexVector<V> pairs = transposed(z.re, z.im);
    hn::StoreU(pairs.re, D(), parts);
    hn::StoreU(pairs.im, D(), parts + kSize);
  }

  template <class... In>
  static HWY_INLINE void run(Complex* out, const In*... in) {
    const ComplexVector<V> z = Formula()(D(), load(in)...);
    const auto is_finite = hn::Lt(hn::Abs(hn::Add(z.re, z.im)), hn::Inf(D()));
    if (HWY_LIKELY(hn::AllTrue(D(), is_finite))) return store(z, reinterpret_cast<T*>(out));
    Complex quick[kSize];
    store(z, reinterpret_cast<T*>(quick));
    store_mended(portable_kernel(Name), kSize, quick, out, in...);
  }

  static HWY_INLINE void run(T* out, const Complex* in) {
    ComplexVector<V> z;
    hn::LoadInterleaved2(D(), reinterpret_cast<const T*>(in), z.re, z.im);
    const V y = Formula()(D(), z);
    if (HWY_LIKELY(hn::AllTrue(D(), hn::Lt(y, hn::Inf(D()))))) return hn::StoreU(y, D(), out);
    T quick[kSize];
    hn::StoreU(y, D(), quick);
    store_mended(portable_kernel(Name), kSize, quick, out, in);
  }
};

/// Gives the member `Name` of a table of kernels its loop for complex numbers with parts of type
/// `T`. `formula` takes a tag and then `Inputs` ComplexVectors. Where its result is not finite the
/// portable loop decides, so it makes a NaN of whatever it is not sure of.
template <auto Name, class T = double, size_t Inputs = 1, class Out = std::complex<T>, class Table,
          class Formula>
void define_complex(Table& k, float nanoseconds, Formula /*formula*/) {
  using In = std::complex<T>;
  (k.*Name).add(dtype_of<In>,
                uniform_loop<Inputs, ComplexStep<Name, Formula, T>, Out, In>(nanoseconds));
}

}  // namespace tapegrad::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
