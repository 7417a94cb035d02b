#include <cmath>
#include <type_traits>

#include "grad_ops/src/maths/kernels/careful_slopes.h"
#include "grad_ops/src/maths/kernels/maths_grad_kernels.h"
#include "ops/src/maths/kernels/complex_power.h"
#include "ops/src/maths/kernels/scalar_loop.h"

namespace tapegrad::kernels {
namespace {

template <class T>
bool is_in_range(T x) {
  return std::isnormal(size_of(x));
}

template <class T>
T raised(T base, T exponent) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::pow(base, exponent);
  } else {
    return complex_power(base, exponent);
  }
}

template <class T>
T base_slope_of(T g, T a, T b) {
  const T power = raised(a, b - T{1});
  if (is_in_range(power) && is_in_range(b * power)) return g * (b * power);
  // Neither x^0 nor a power that has vanished has a slope, although the formula may be 0 * inf.
  if (b == T{0} || (power == T{0} && (a == T{0} || std::isinf(size_of(b))))) return g * T{0};
  return static_cast<T>(extended(g) * extended(b) * raised(extended(a), extended(b) - 1.0L));
}

}  // namespace

void add_scalar_slopes(MathsGradKernels& k) {
  define(k.base, Types<float, double, Complex>(), 10,
         [](auto g, auto a, auto b) { return base_slope_of(g, a, b); });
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
