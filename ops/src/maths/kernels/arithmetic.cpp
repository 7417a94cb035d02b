#include <cmath>

#include "ops/src/common/long_double.h"
#include "ops/src/maths/function_table.h"
#include "ops/src/maths/kernels/floor_division.h"
#include "ops/src/maths/kernels/scalar_loop.h"

namespace tapegrad::kernels {
namespace {

constexpr float kCheap = 0.25;
constexpr float kRounding = 1.5;
constexpr float kDividing = 8;

// A dtype without a loop of its own is computed in the next wider one.
constexpr Types<bool> kTruths;
constexpr Types<bool, int32_t, int64_t> kIntegral;
constexpr Types<bool, uint8_t, int8_t, int16_t, int32_t, int64_t> kEachIntegral;
constexpr Types<bool, uint8_t, int8_t, int32_t, int64_t, float, double> kOrdered;
constexpr Types<std::complex<float>, Complex> kBothComplex;

/// Integer arithmetic is done unsigned, where overflow is defined.
template <class T>
auto wrapping(T x) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>(x);
  } else {
    return x;
  }
}

/// Floor division of integers that fit Int32. Their quotient as doubles truncates to the true one,
/// and doubles are divided in vectors.
template <bool Remainder>
struct ShortDivision {
  template <class T>
  uint32_t operator()(T wide_a, T wide_b) const {
    const auto a = static_cast<int32_t>(wide_a);
    const auto b = static_cast<int32_t>(wide_b);
    // The lowest number over -1 does not fit, so that divides by 1 and negates.
    const uint32_t negates = -uint32_t{b == -1};
    const auto divisor = static_cast<int32_t>(wrapping(b) + (2 & negates));
    const auto size = static_cast<int32_t>(a / static_cast<double>(divisor));
    const uint32_t quotient = (wrapping(size) ^ negates) - negates;
    const uint32_t rest = wrapping(a) - quotient * wrapping(b);
    const uint32_t rounded_up = -(uint32_t{rest != 0} & wrapping(a ^ b) >> 31);
    return Remainder ? rest + (wrapping(b) & rounded_up) : quotient + rounded_up;
  }
};

/// Most Int64 are short, and many processors are slow to divide 64 bits.
template <bool Remainder>
void divide_int64(void* out, const void* const* inputs, int64_t count) {
  const auto* a = static_cast<const int64_t*>(inputs[0]);
  const auto* b = static_cast<const int64_t*>(inputs[1]);
  constexpr uint64_t kReach = uint64_t{1} << 30;
  uint64_t seen = 0;
  for (int64_t i = 0; i < count; ++i) seen |= (wrapping(a[i]) + kReach) | (wrapping(b[i]) + kReach);
  if (seen < 2 * kReach) {
    const auto divide = [](int64_t x, int64_t y) {
      return static_cast<int32_t>(ShortDivision<Remainder>()(x, y));
    };
    return scalar_loop<decltype(divide), int64_t, int64_t, int64_t>(kMemoryBound)
        .run(out, inputs, count);
  }
  for (int64_t i = 0; i < count; ++i) {
    static_cast<int64_t*>(out)[i] =
        Remainder ? floor_remainder(a[i], b[i]) : floor_quotient(a[i], b[i]);
  }
}

template <bool Remainder>
void add_floor_division(ElementKernel& kernel) {
  define(kernel, Types<int32_t>(), kMemoryBound, ShortDivision<Remainder>());
  kernel.add(DType::Int64,
             {divide_int64<Remainder>, 1, DType::Int64, {DType::Int64, DType::Int64}});
  define(kernel, kFloating, kDividing,
         [](auto a, auto b) { return Remainder ? floor_remainder(a, b) : floor_quotient(a, b); });
}

/// Gives a function that treats all the parts of a `Whole` alike the loop of a `Part`.
template <ElementKernel MathsKernels::*Name, class Part, class Whole>
void add_by_parts(MathsKernels& k) {
  const ContiguousLoop run = [](void* out, const void* const* inputs, int64_t count) {
    constexpr int64_t kParts = element_size(dtype_of<Whole>) / element_size(dtype_of<Part>);
    (maths().*Name)[dtype_of<Part>].run(out, inputs, kParts * count);
  };
  constexpr DType kType = dtype_of<Whole>;
  (k.*Name).add(kType, {run, 0.03F * sizeof(Whole), kType, {kType, kType}});
}

/// For arithmetic that wraps around, whose bits do not depend on the sign.
template <ElementKernel MathsKernels::*Name, class Formula>
void define_wrapping(MathsKernels& k, Formula formula) {
  define(k.*Name, Types<uint8_t>(), kMemoryBound, formula);
  add_by_parts<Name, uint8_t, int8_t>(k);
  define(k.*Name, Types<int16_t, int32_t, int64_t>(), kMemoryBound, formula);
}

template <ElementKernel MathsKernels::*Name, class Formula>
void define_linear(MathsKernels& k, Formula formula) {
  define_wrapping<Name>(k, formula);
  add_by_parts<Name, float, std::complex<float>>(k);
  add_by_parts<Name, double, Complex>(k);
}

template <ElementKernel MathsKernels::*Name, class Formula>
void define_bitwise(MathsKernels& k, Formula formula) {
  define(k.*Name, Types<uint8_t>(), kMemoryBound, formula);
  add_by_parts<Name, uint8_t, int8_t>(k);
  add_by_parts<Name, uint8_t, int16_t>(k);
  add_by_parts<Name, uint8_t, int32_t>(k);
  add_by_parts<Name, uint8_t, int64_t>(k);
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
  using K = MathsKernels;
  define_linear<&K::add>(k, [](auto a, auto b) { return wrapping(a) + wrapping(b); });
  define_linear<&K::subtract>(k, [](auto a, auto b) { return wrapping(a) - wrapping(b); });
  define_linear<&K::negative>(k, [](auto x) { return -wrapping(x); });
  const auto product = [](auto a, auto b) { return wrapping(a) * wrapping(b); };
  define_wrapping<&K::multiply>(k, product);
  define(k.multiply, kComplex, kCheap, product);
  define(k.divide, kComplex, kDividing, [](auto a, auto b) { return complex_quotient(a, b); });

  add_floor_division<false>(k.floor_divide);
  add_floor_division<true>(k.remainder);
  define(k.pow, Types<int64_t>(), kDividing, [](auto a, auto b) { return integer_power(a, b); });
  const auto cube = [](auto x) { return wrapping(x) * wrapping(x) * wrapping(x); };
  define(k.cube, Types<int64_t, Complex>(), kCheap, cube);

  define_bitwise<&K::bitwise_and>(k, [](auto a, auto b) { return a & b; });
  define_bitwise<&K::bitwise_or>(k, [](auto a, auto b) { return a | b; });
  define_bitwise<&K::bitwise_xor>(k, [](auto a, auto b) { return a ^ b; });
  define_bitwise<&K::bitwise_not>(k, [](auto x) { return ~x; });
}

void add_logic(MathsKernels& k) {
  const auto both = [](bool a, bool b) { return (int{a} & int{b}) != 0; };
  for (ElementKernel* kernel : {&k.bitwise_and, &k.multiply}) {
    define(*kernel, kTruths, kMemoryBound, both);
  }
  const auto either = [](bool a, bool b) { return (int{a} | int{b}) != 0; };
  for (ElementKernel* kernel : {&k.bitwise_or, &k.add}) {
    define(*kernel, kTruths, kMemoryBound, either);
  }
  define(k.bitwise_xor, kTruths, kMemoryBound, [](bool a, bool b) { return a != b; });
  define(k.bitwise_not, kTruths, kMemoryBound, [](bool x) { return !x; });
}

void add_parts(MathsKernels& k) {
  define(k.abs, Types<bool, uint8_t, int8_t, int16_t>(), kMemoryBound,
         [](auto x) { return std::abs(+x); });
  define(k.abs, Types<int32_t, int64_t>(), kMemoryBound,
         [](auto x) { return x < 0 ? -wrapping(x) : wrapping(x); });
  define(k.abs, kComplex, kDividing, [](auto x) { return std::abs(x); });
  define(k.sign, kIntegral, kMemoryBound, []<class T>(T x) {
    return static_cast<T>(x > T{} ? 1 : +x < 0 ? -1 : 0);
  });
  define(k.sign, kComplex, kDividing, [](Complex z) { return complex_sign(z); });
  define(k.conj, kBothComplex, kMemoryBound, [](auto z) { return std::conj(z); });
  define(k.imag, kBothComplex, kMemoryBound, [](auto z) { return z.imag(); });

  const auto same = [](auto x) { return x; };
  for (ElementKernel* rounding : {&k.floor, &k.ceil, &k.round, &k.trunc}) {
    define(*rounding, kIntegral, kCheap, same);
  }
  define(k.floor, kFloating, kRounding, [](auto x) { return std::floor(x); });
  define(k.ceil, kFloating, kRounding, [](auto x) { return std::ceil(x); });
  define(k.round, kFloating, kRounding, [](auto x) { return std::rint(x); });
  add_by_parts<&MathsKernels::round, float, std::complex<float>>(k);
  add_by_parts<&MathsKernels::round, double, Complex>(k);
  define(k.trunc, kFloating, kRounding, [](auto x) { return std::trunc(x); });
}

/// `where` only moves bits, so one loop serves all the dtypes of a size.
template <class Bits>
void add_where(ElementKernel& where, std::initializer_list<DType> dtypes) {
  const auto choose = [](bool condition, auto a, auto b) { return condition ? a : b; };
  const ElementLoop loop = scalar_loop<decltype(choose), Bits, bool, Bits, Bits>(kMemoryBound);
  for (const DType dtype : dtypes) {
    where.add(dtype, {loop.run, loop.nanoseconds, dtype, {DType::Bool, dtype, dtype}});
  }
}

/// Picks an address, since a branch on the condition is often mispredicted.
void choose_complex(void* out, const void* const* inputs, int64_t count) {
  const auto* condition = static_cast<const uint8_t*>(inputs[0]);
  for (int64_t i = 0; i < count; ++i) {
    static_cast<Complex*>(out)[i] =
        static_cast<const Complex*>(inputs[2 - int{condition[i] != 0}])[i];
  }
}

void add_choices(MathsKernels& k) {
  using enum DType;
  add_where<bool>(k.where, {Bool});
  add_where<uint8_t>(k.where, {UInt8, Int8});
  add_where<int16_t>(k.where, {Int16, Float16, BFloat16});
  add_where<int32_t>(k.where, {Int32, Float32});
  add_where<int64_t>(k.where, {Int64, Float64, Complex64});
  k.where.add(Complex128, {choose_complex, 1, Complex128, {Bool, Complex128, Complex128}});
  define(k.maximum, kEachIntegral, kMemoryBound, [](auto a, auto b) { return a > b ? a : b; });
  define(k.minimum, kEachIntegral, kMemoryBound, [](auto a, auto b) { return a < b ? a : b; });
  define(k.relu, kEachIntegral, kMemoryBound, []<class T>(T x) { return x > T{} ? x : T{}; });
  define(k.clip, kEachIntegral, kMemoryBound, [](auto x, auto low, auto high) {
    const auto raised = x > low ? x : low;
    return raised < high ? raised : high;
  });
  define(k.is_unclipped, kFloating, kMemoryBound, [](auto x, auto low, auto high) {
    return (int{std::isnan(x)} | (int{x >= low} & int{x <= high})) != 0;
  });
}

/// Unlike `==`, it has no branch.
template <class T>
bool have_equal_parts(std::complex<T> a, std::complex<T> b) {
  return (int{a.real() == b.real()} & int{a.imag() == b.imag()}) != 0;
}

void add_tests(MathsKernels& k) {
  define(k.equal, kOrdered, kMemoryBound, [](auto a, auto b) { return a == b; });
  define(k.equal, kBothComplex, kCheap, [](auto a, auto b) { return have_equal_parts(a, b); });
  define(k.not_equal, kOrdered, kMemoryBound, [](auto a, auto b) { return a != b; });
  define(k.not_equal, kBothComplex, kCheap, [](auto a, auto b) { return !have_equal_parts(a, b); });
  define(k.less, kOrdered, kMemoryBound, [](auto a, auto b) { return a < b; });
  define(k.less_equal, kOrdered, kMemoryBound, [](auto a, auto b) { return a <= b; });

  const auto never = [](auto) { return false; };
  define(k.isnan, kIntegral, kCheap, never);
  define(k.isinf, kIntegral, kCheap, never);
  define(k.isfinite, kIntegral, kCheap, [](auto) { return true; });
  define(k.isnan, kFloating, kMemoryBound, [](auto x) { return std::isnan(x); });
  define(k.isinf, kFloating, kMemoryBound, [](auto x) { return std::isinf(x); });
  define(k.isfinite, kFloating, kMemoryBound, [](auto x) { return std::isfinite(x); });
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
  add_logic(kernels);
  add_parts(kernels);
  add_choices(kernels);
  add_tests(kernels);
}

}  // namespace tapegrad::kernels
