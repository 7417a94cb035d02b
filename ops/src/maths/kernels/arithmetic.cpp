#include <cmath>

#include "ops/src/common/long_double.h"
#include "ops/src/maths/function_table.h"
#include "ops/src/maths/kernels/scalar_loop.h"

namespace tapegrad::kernels {
namespace {

constexpr float kCheap = 0.25;
constexpr float kRounding = 1.5;
constexpr float kDividing = 8;

constexpr Types<bool, int32_t, int64_t> kIntegral;
constexpr Types<bool, int32_t, int64_t, float, double> kOrdered;
constexpr Types<bool, int32_t, int64_t, float, double, Complex> kAll;

/// Integer arithmetic is done unsigned, where overflow is defined.
template <class T>
auto wrapping(T x) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>(x);
  } else {
    return x;
  }
}

template <class T>
bool is_nan(T x) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(x);
  return false;
}

template <class T>
T larger(T a, T b) {
  const T ordered = a > b ? a : b;
  return is_nan(a) ? a : ordered;
}

template <class T>
T smaller(T a, T b) {
  const T ordered = a < b ? a : b;
  return is_nan(a) ? a : ordered;
}

/// The op has refused a divisor of zero.
int64_t floor_remainder(int64_t a, int64_t b) {
  if (b == -1) return 0;
  const int64_t rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == -1) return static_cast<int64_t>(-wrapping(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

template <class T>
T floor_remainder(T a, T b) {
  const T rest = std::fmod(a, b);
  if (rest == 0) return std::copysign(T{0}, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

/// Built on the exact remainder: `floor(a / b)` would give 10 for 1 and 0.1.
template <class T>
T floor_quotient(T a, T b) {
  if (b == 0) return a / b;
  const T rest = std::fmod(a, b);
  const T nearly_whole = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
  if (nearly_whole == 0) return std::copysign(T{0}, a / b);
  const T below = std::floor(nearly_whole);
  return nearly_whole - below > T{0.5} ? below + 1 : below;
}

/// A negative exponent gives the true power, truncated.
uint64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t power = 1;
  uint64_t factor = wrapping(base);
  for (uint64_t bits = wrapping(exponent); bits != 0; bits >>= 1, factor *= factor) {
    if ((bits & 1) != 0) power *= factor;
  }
  return power;
}

Complex complex_quotient(Complex a, Complex b) {
  // The library adds a's parts before it divides. If this costs b digits, the quotient overflows.
  if (std::abs(a.real()) + std::abs(a.imag()) > 0x1p1022) [[unlikely]] {
    a *= 0.25;
    b *= 0.25;
  }
  return a / b;
}

Complex complex_sign(Complex z) {
  const double modulus = std::abs(z);
  if (std::isnormal(modulus)) return z / modulus;
  return z == 0.0 ? 0 : static_cast<Complex>(extended(z) / std::abs(extended(z)));
}

void add_operators(MathsKernels& k) {
  constexpr Types<bool, int32_t, int64_t, Complex> kUnvectorised;
  define(k.add, kUnvectorised, kCheap, [](auto a, auto b) { return wrapping(a) + wrapping(b); });
  define(k.multiply, kUnvectorised, kCheap,
         [](auto a, auto b) { return wrapping(a) * wrapping(b); });
  define(k.subtract, Types<int32_t, int64_t, Complex>(), kCheap,
         [](auto a, auto b) { return wrapping(a) - wrapping(b); });
  define(k.negative, Types<int32_t, int64_t, float, double, Complex>(), kCheap,
         [](auto x) { return -wrapping(x); });
  define(k.divide, kComplex, kDividing, [](auto a, auto b) { return complex_quotient(a, b); });

  constexpr Types<int64_t, float, double> kDivisible;
  define(k.floor_divide, kDivisible, kDividing,
         [](auto a, auto b) { return floor_quotient(a, b); });
  define(k.remainder, kDivisible, kDividing, [](auto a, auto b) { return floor_remainder(a, b); });
  define(k.pow, Types<int64_t>(), kDividing, [](auto a, auto b) { return integer_power(a, b); });
  define(k.cube, Types<float, double, Complex>(), kCheap, [](auto x) { return x * x * x; });

  define(k.bitwise_and, kIntegral, kCheap,
         [](auto a, auto b) { return wrapping(a) & wrapping(b); });
  define(k.bitwise_or, kIntegral, kCheap, [](auto a, auto b) { return wrapping(a) | wrapping(b); });
  define(k.bitwise_xor, kIntegral, kCheap,
         [](auto a, auto b) { return wrapping(a) ^ wrapping(b); });
  define(k.bitwise_not, Types<bool>(), kCheap, [](bool x) { return !x; });
  define(k.bitwise_not, Types<int32_t, int64_t>(), kCheap, [](auto x) { return ~wrapping(x); });
}

void add_parts(MathsKernels& k) {
  define(k.abs, kIntegral, kCheap, [](auto x) { return +x < 0 ? -wrapping(x) : wrapping(x); });
  define(k.abs, Types<float, double, Complex>(), kCheap, [](auto x) { return std::abs(x); });
  define(k.sign, kOrdered, kCheap, []<class T>(T x) {
    const auto sign = static_cast<T>(int{x > T{}} - int{x < T{}});
    return is_nan(x) ? x : sign;
  });
  define(k.sign, kComplex, kDividing, [](Complex z) { return complex_sign(z); });
  define(k.conj, kComplex, kCheap, [](Complex z) { return std::conj(z); });
  define(k.imag, kComplex, kCheap, [](Complex z) { return z.imag(); });

  for (ElementKernel* rounding : {&k.floor, &k.ceil, &k.round, &k.trunc}) {
    define(*rounding, kIntegral, kCheap, [](auto x) { return x; });
  }
  define(k.floor, kFloating, kRounding, [](auto x) { return std::floor(x); });
  define(k.ceil, kFloating, kRounding, [](auto x) { return std::ceil(x); });
  define(k.round, kFloating, kRounding, [](auto x) { return std::rint(x); });
  define(k.trunc, kFloating, kRounding, [](auto x) { return std::trunc(x); });
}

template <class... T>
void add_where(ElementKernel& where, Types<T...> /*types*/) {
  const auto choose = [](bool condition, auto a, auto b) { return condition ? a : b; };
  (where.add(dtype_of<T>, scalar_loop<decltype(choose), T, bool, T, T>(kCheap)), ...);
}

void add_choices(MathsKernels& k) {
  add_where(k.where, kAll);
  define(k.maximum, kOrdered, kCheap, [](auto a, auto b) { return larger(a, b); });
  define(k.minimum, kOrdered, kCheap, [](auto a, auto b) { return smaller(a, b); });
  define(k.relu, kIntegral, kCheap, []<class T>(T x) { return larger(x, T{}); });
  define(k.clip, kOrdered, kCheap,
         [](auto x, auto low, auto high) { return smaller(larger(x, low), high); });
  define(k.is_unclipped, kFloating, kCheap, [](auto x, auto low, auto high) {
    return (int{is_nan(x)} | (int{x >= low} & int{x <= high})) != 0;
  });
}

void add_tests(MathsKernels& k) {
  define(k.equal, kAll, kCheap, [](auto a, auto b) { return a == b; });
  define(k.not_equal, kAll, kCheap, [](auto a, auto b) { return a != b; });
  define(k.less, kOrdered, kCheap, [](auto a, auto b) { return a < b; });
  define(k.less_equal, kOrdered, kCheap, [](auto a, auto b) { return a <= b; });

  define(k.isnan, kOrdered, kCheap, [](auto x) { return std::isnan(x); });
  define(k.isinf, kOrdered, kCheap, [](auto x) { return std::isinf(x); });
  define(k.isfinite, kOrdered, kCheap, [](auto x) { return std::isfinite(x); });
  define(k.isnan, kComplex, kCheap,
         [](Complex z) { return std::isnan(z.real()) || std::isnan(z.imag()); });
  define(k.isinf, kComplex, kCheap,
         [](Complex z) { return std::isinf(z.real()) || std::isinf(z.imag()); });
  define(k.isfinite, kComplex, kCheap,
         [](Complex z) { return std::isfinite(z.real()) && std::isfinite(z.imag()); });
}

}  // namespace

void add_arithmetic_loops(MathsKernels& kernels) {
  add_operators(kernels);
  add_parts(kernels);
  add_choices(kernels);
  add_tests(kernels);
}

}  // namespace tapegrad::kernels
