#include <cmath>
#include <numbers>

#include "ops/src/maths/function_table.h"
#include "ops/src/maths/kernels/complex_power.h"
#include "ops/src/maths/kernels/scalar_loop.h"

namespace tapegrad::kernels {
namespace {

constexpr float kCall = 10;

constexpr Types<float, double, Complex> kFloatingOrComplex;

Complex complex_expm1(Complex z) {
  if (z.imag() == 0) return {std::expm1(z.real()), z.imag()};
  if (z.real() == -HUGE_VAL) return libm::exp(z) - 1.0;
  // No digits are lost here, and a part may fit although exp(z.real()) does not.
  if (z.real() > 700) return libm::exp(z);
  const double half_sine = std::sin(z.imag() / 2);
  return {std::expm1(z.real()) * std::cos(z.imag()) - 2 * half_sine * half_sine,
          std::exp(z.real()) * std::sin(z.imag())};
}

Complex complex_log1p(Complex z) {
  if (std::abs(z) >= 0.5) return libm::log(1.0 + z);
  const double norm_less_one = z.real() * (2 + z.real()) + z.imag() * z.imag();
  return {std::log1p(norm_less_one) / 2, std::atan2(z.imag(), 1 + z.real())};
}

Complex complex_sigmoid(Complex z) {
  if (z.real() >= 0) return 1.0 / (1.0 + libm::exp(-z));
  const Complex e = libm::exp(z);
  return e / (1.0 + e);
}

}  // namespace

void add_function_loops(MathsKernels& k) {
  define(k.pow, kFloating, kCall, [](auto a, auto b) { return std::pow(a, b); });
  define(k.atan2, kFloating, kCall, [](auto y, auto x) { return std::atan2(y, x); });
  define(k.expm1, kFloating, kCall, [](auto x) { return std::expm1(x); });
  define(k.log1p, kFloating, kCall, [](auto x) { return std::log1p(x); });
  define(k.log2, kFloating, kCall, [](auto x) { return std::log2(x); });
  define(k.log10, kFloating, kCall, [](auto x) { return std::log10(x); });

  define(k.tan, kFloatingOrComplex, kCall, [](auto x) { return libm::tan(x); });
  define(k.sinh, kFloatingOrComplex, kCall, [](auto x) { return libm::sinh(x); });
  define(k.cosh, kFloatingOrComplex, kCall, [](auto x) { return libm::cosh(x); });
  define(k.asin, kFloatingOrComplex, kCall, [](auto x) { return libm::asin(x); });
  define(k.acos, kFloatingOrComplex, kCall, [](auto x) { return libm::acos(x); });
  define(k.atan, kFloatingOrComplex, kCall, [](auto x) { return libm::atan(x); });

  define(k.pow, kComplex, kCall, [](Complex a, Complex b) { return complex_power(a, b); });
  define(k.inverse_square, kComplex, kCall, [](Complex z) {
    const Extended<Complex> inverse = 1.0L / extended(z);
    return static_cast<Complex>(inverse * inverse);
  });
  define(k.power_of_base, kFloatingOrComplex, kCall, []<class T>(T x, T high, T low) {
    return static_cast<T>(libm::exp(extended(x) * (extended(std::real(high)) + std::real(low))));
  });
  define(k.sqrt, kComplex, kCall, [](Complex z) { return libm::sqrt(z); });
  define(k.rsqrt, kComplex, kCall, [](Complex z) { return 1.0 / libm::sqrt(z); });
  define(k.exp, kComplex, kCall, [](Complex z) { return libm::exp(z); });
  define(k.expm1, kComplex, kCall, [](Complex z) { return complex_expm1(z); });
  define(k.log, kComplex, kCall, [](Complex z) { return libm::log(z); });
  define(k.log1p, kComplex, kCall, [](Complex z) { return complex_log1p(z); });
  define(k.log2, kComplex, kCall, [](Complex z) { return libm::log(z) / std::numbers::ln2; });
  define(k.log10, kComplex, kCall, [](Complex z) { return libm::log(z) / std::numbers::ln10; });
  define(k.sin, kComplex, kCall, [](Complex z) { return libm::sin(z); });
  define(k.cos, kComplex, kCall, [](Complex z) { return libm::cos(z); });
  define(k.tanh, kComplex, kCall, [](Complex z) { return libm::tanh(z); });
  define(k.sigmoid, kComplex, kCall, [](Complex z) { return complex_sigmoid(z); });
}

MathsKernels make_maths_kernels(bool with_vector_loops) {
  MathsKernels kernels;
  if (with_vector_loops) {
    add_vector_loops(kernels);
    add_special_vector_loops(kernels);
  }
  add_function_loops(kernels);
  add_special_loops(kernels);
  add_bit_loops(kernels);
  add_arithmetic_loops(kernels);
  return kernels;
}

const ElementKernel& portable_kernel(ElementKernel MathsKernels::*name) {
  return once([] { return make_maths_kernels(/*with_vector_loops=*/false); }).*name;
}

}  // namespace tapegrad::kernels
