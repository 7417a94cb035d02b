#pragma once

#include <cmath>
#include <complex>
#include <type_traits>

// Note [Complex functions]
// libstdc++ leaves complex functions and division to C. libc++ has textbook formulas instead, which
// overflow and cancel, so kernels ask for C's by name.
namespace tapegrad::kernels {
namespace libm {

template <class T>
auto in_c(std::complex<T> z) {
  // ISO C++ has no name for these types.
  std::conditional_t<std::is_same_v<T, double>, decltype(__builtin_cexp(0)),
                     decltype(__builtin_cexpl(0))>
      c = 0;
  __real__ c = z.real();
  __imag__ c = z.imag();
  return c;
}

template <class C>
auto from_c(C c) {
  return std::complex(__real__ c, __imag__ c);
}

#define TAPEGRAD_FROM_C(name)                                       \
  template <class T>                                                \
  T name(T x) {                                                     \
    if constexpr (std::is_floating_point_v<T>) {                    \
      return std::name(x);                                          \
    } else if constexpr (std::is_same_v<T, std::complex<double>>) { \
      return from_c(__builtin_c##name(in_c(x)));                    \
    } else {                                                        \
      return from_c(__builtin_c##name##l(in_c(x)));                 \
    }                                                               \
  }
TAPEGRAD_FROM_C(sqrt)
TAPEGRAD_FROM_C(exp)
TAPEGRAD_FROM_C(log)
TAPEGRAD_FROM_C(sin)
TAPEGRAD_FROM_C(cos)
TAPEGRAD_FROM_C(tan)
TAPEGRAD_FROM_C(sinh)
TAPEGRAD_FROM_C(cosh)
TAPEGRAD_FROM_C(tanh)
TAPEGRAD_FROM_C(asin)
TAPEGRAD_FROM_C(acos)
TAPEGRAD_FROM_C(atan)
TAPEGRAD_FROM_C(asinh)
TAPEGRAD_FROM_C(acosh)
TAPEGRAD_FROM_C(atanh)
#undef TAPEGRAD_FROM_C

inline std::complex<double> pow(std::complex<double> a, std::complex<double> b) {
  return from_c(__builtin_cpow(in_c(a), in_c(b)));
}
inline std::complex<long double> pow(std::complex<long double> a, std::complex<long double> b) {
  return from_c(__builtin_cpowl(in_c(a), in_c(b)));
}

}  // namespace libm

// Being no templates, these win over the standard library's `/`, though not its `/=`.
#define TAPEGRAD_DIVISION_FROM_C(T)                                                      \
  inline std::complex<T> operator/(const std::complex<T>& a, const std::complex<T>& b) { \
    return libm::from_c(libm::in_c(a) / libm::in_c(b));                                  \
  }                                                                                      \
  inline std::complex<T> operator/(T a, const std::complex<T>& b) { return std::complex<T>(a) / b; }
TAPEGRAD_DIVISION_FROM_C(double)
TAPEGRAD_DIVISION_FROM_C(long double)
#undef TAPEGRAD_DIVISION_FROM_C

}  // namespace tapegrad::kernels
