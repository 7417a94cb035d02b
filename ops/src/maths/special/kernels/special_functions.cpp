// The portable loops of what special_vector.cpp leaves.
#include <cmath>

#include "ops/src/maths/function_table.h"
#include "ops/src/maths/kernels/scalar_loop.h"
#include "ops/src/maths/special/kernels/careful.h"
#include "ops/src/maths/special/kernels/polygamma.h"

namespace tapegrad::kernels {

void add_special_loops(MathsKernels& k) {
  constexpr float kCost = 15;
  constexpr Types<float, double, Complex> kFractional;
  define(k.asinh, kFractional, kCost, [](auto x) { return libm::asinh(x); });
  define(k.acosh, kFractional, kCost, [](auto x) { return libm::acosh(x); });
  define(k.atanh, kFractional, kCost, [](auto x) { return libm::atanh(x); });
  define(k.erfc, kFloating, kCost,
         []<class T>(T x) { return static_cast<T>(std::erfc(extended(x))); });
  define(k.lgamma, kFloating, kCost, [](auto x) { return log_gamma(x); });
  define(k.digamma, kFloating, kCost, []<class T>(T x) { return static_cast<T>(polygamma(0, x)); });
  define(k.logaddexp, kFloating, kCost, [](auto a, auto b) { return careful_logaddexp(a, b); });
  define(k.xlogy, kFloating, kCost,
         [](auto x, auto y) { return x == 0 && !std::isnan(y) ? 0 : x * std::log(y); });
  define(k.lerp, kFractional, kCost, [](auto a, auto b, auto w) { return careful_lerp(a, b, w); });
  define(k.angle, kComplex, kCost, [](Complex z) { return std::arg(z); });
}

}  // namespace tapegrad::kernels
