#include <cmath>

#include "grad_ops/src/maths/kernels/careful_slopes.h"
#include "grad_ops/src/maths/kernels/maths_grad_kernels.h"
#include "ops/src/maths/kernels/complex_power.h"
#include "ops/src/maths/kernels/scalar_loop.h"

namespace tapegrad::kernels {
namespace {

bool is_in_range(Complex x) { return std::isnormal(size_of(x)); }

Complex arcsine_slope_of(Complex g, Complex x) {
  const Complex product = (1.0 - x) * (1.0 + x);
  if (std::isfinite(size_of(product))) return g * (1.0 / libm::sqrt(product));
  return g / libm::sqrt(1.0 - x) / libm::sqrt(1.0 + x);
}

}  // namespace

void add_scalar_slopes(MathsGradKernels& k) {
  define(k.base, kComplex, 10, [](Complex g, Complex a, Complex b) {
    const Complex power = complex_power(a, b - 1.0);
    const Complex slope = b * power;
    return is_in_range(power) && is_in_range(slope) ? g * slope : careful_base_slope(g, a, b);
  });
  define(k.reciprocal, kComplex, 1, [](Complex g, Complex y) { return -g * y * y; });
  define(k.rsqrt, kComplex, 1, [](Complex g, Complex y) { return g * (-0.5 * y) * y * y; });
  define(k.arcsine, kComplex, 16, [](Complex g, Complex x) { return arcsine_slope_of(g, x); });
  define(k.divisor, kComplex, 16, [](Complex g, Complex a, Complex b) {
    const Complex quotient = a / b;
    const Complex slope = quotient / b;
    return is_in_range(quotient) && is_in_range(slope) ? -g * slope
                                                       : careful_divisor_slope(g, a, b);
  });
  define(k.angle, kComplex, 8, [](Complex g, Complex a, Complex b) {
    const Complex squares = a * a + b * b;
    const Complex slope = a / squares;
    return is_in_range(squares) && is_in_range(slope) ? g * slope : careful_angle_slope(g, a, b);
  });
}

}  // namespace tapegrad::kernels
