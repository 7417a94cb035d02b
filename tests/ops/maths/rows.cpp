#include <tapegrad/maths.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/src/common/complex_functions.h"
#include "tests/ops/maths/plain_special.h"
#include "tests/ops/table/op_table.h"

/// The call of an op of one or two operands.
#define OF_ONE(name) OP(name, in[0])
#define OF_TWO(name) OP(name, in[0], in[1])
/// A formula for real numbers, and one for complex numbers too.
#define REAL(...) [](double x) { return __VA_ARGS__; }
#define ANY(...) [](auto x) { return __VA_ARGS__; }
#define REAL_PAIR(...) [](double a, double b) { return __VA_ARGS__; }
#define ANY_PAIR(...) [](auto a, auto b) { return __VA_ARGS__; }

namespace test {
namespace {

namespace libm = tg::kernels::libm;

constexpr double kInfinity = HUGE_VAL;

constexpr Excuse kExtremeSlope{"slope out of range", kHuge | kTiny | kMixed | kTails,
                               Excuse::Covers::ExtremeSlopes};
constexpr Excuse kSaturation{"saturation", kHuge | kTails | kOffset, Excuse::Covers::FlatSlopes};
constexpr Excuse kComplexProduct{kPartialSums.reason, kHuge, Excuse::Covers::Overflow,
                                 only(DType::Complex128)};

/// The dtype that a tensor and an integer literal give.
DType as_counted(DType dtype) { return dtype == DType::Bool ? DType::Int64 : dtype; }

int64_t bits(double x) { return static_cast<int64_t>(x); }

double tanh_gelu(double x) {
  // (1 + tanh(u)) / 2 would lose the lower tail.
  return x / (1 + std::exp(-2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

template <class T>
T plain_sigmoid(T x) {
  return std::real(x) < -700 ? std::exp(x) : 1.0 / (1.0 + std::exp(-x));
}

/// C's pow gives minus infinity fractional powers, unlike any other negative number.
double plain_pow(double a, double b) { return a < 0 && b != std::trunc(b) ? NAN : std::pow(a, b); }

Value plain_pow(Value a, Value b) {
  using Long = std::complex<long double>;
  return b == 0.0 ? 1 : static_cast<Value>(std::pow(Long(a), Long(b)));
}

double plain_softplus(double x) { return x > 700 ? x : std::log1p(std::exp(x)); }

double plain_max(double a, double b) { return std::isnan(b) ? b : std::max(a, b); }
double plain_min(double a, double b) { return std::isnan(b) ? b : std::min(a, b); }

double plain_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && std::signbit(rest) != std::signbit(b) ? rest + b : rest;
}

double plain_floor_divide(double a, double b) {
  return std::round((a - std::fmod(a, b)) / b) - (plain_remainder(a, b) != std::fmod(a, b) ? 1 : 0);
}

/// Near zero, where `formula` loses its digits, the series `x + second x^2 + third x^3`.
template <class T>
T near_zero_or(T x, double second, double third, T formula) {
  return std::abs(x) < 1e-4 ? x + x * x * (second + third * x) : formula;
}

void add_arithmetic_rows() {
  binary(OF_TWO(add), ANY_PAIR(a + b)).in_place(OP(add_, in[0], in[1]));
  binary(OF_TWO(subtract), ANY_PAIR(a - b)).dtypes(kNumbers).in_place(OP(subtract_, in[0], in[1]));
  binary(OF_TWO(multiply), ANY_PAIR(a * b)).in_place(OP(multiply_, in[0], in[1]));
  binary(OF_TWO(divide), ANY_PAIR(a / b), as_floating, 0.5).in_place(OP(divide_, in[0], in[1]));
  unary(OF_ONE(negative), ANY(-x)).dtypes(kNumbers);
  unary(OF_ONE(abs), ANY(std::abs(x)), as_real);
  unary(OF_ONE(sign), ANY(x == 0.0 ? x : x / std::abs(x)));
  unary(OF_ONE(square), ANY(x * x)).excused(kComplexProduct);
  unary(OF_ONE(reciprocal), ANY(1.0 / x), as_floating, 0.5);
  unary(OP_AS(multiply, CALL(in[0] * 3), in[0], 3), ANY(x * 3.0), as_counted)
      .in_place(OP(multiply_, in[0], 3));
  unary(OP_AS(subtract, CALL(2 - in[0]), 2, in[0]), ANY(2.0 - x), as_counted);
  unary(OP_AS(divide, CALL(in[0] / 4), in[0], 4), ANY(x / 4.0), as_floating)
      .in_place(OP(divide_, in[0], 4));
  unary(OP_AS(divide, CALL(4 / in[0]), 4, in[0]), ANY(4.0 / x), as_floating, 0.5);
  binary(OF_TWO(floor_divide), REAL_PAIR(plain_floor_divide(a, b)), as_same, 0.6)
      .dtypes(kIntegers | kFloats);
  binary(OF_TWO(remainder), REAL_PAIR(plain_remainder(a, b)), as_same, 0.6)
      .excused(kExtremeSlope)
      .dtypes(kIntegers | kFloats);
  binary(OF_TWO(pow), ANY_PAIR(plain_pow(a, b)), as_same, 0, 2, 0.5)
      .excused(kExtremeSlope)
      .dtypes(kNumbers);
  for (const double power : {0.0, 1.0, 2.0, 3.0, -1.0, 0.5, -0.5, 1.75}) {
    const auto raise = [=](auto x) { return plain_pow(x, power); };
    Row& row = unary(OP(pow, in[0], power), raise, as_floating, 0.5);
    row.excused(kComplexProduct).large_samples.clear();
  }
  unary(OP(pow, 1.5, in[0]), ANY(plain_pow(decltype(x){1.5}, x)), as_floating);
  binary(OF_TWO(maximum), plain_max);
  binary(OF_TWO(minimum), plain_min);
  binary(OF_TWO(atan2), REAL_PAIR(std::atan2(a, b)), as_floating);
}

void add_function_rows() {
  unary(OF_ONE(sqrt), ANY(std::sqrt(x)), as_floating, 0.2);
  unary(OF_ONE(rsqrt), ANY(1.0 / std::sqrt(x)), as_floating, 0.2);
  unary(OF_ONE(exp), ANY(std::exp(x)), as_floating).excused(kExtremeSlope);
  unary(OF_ONE(log), ANY(std::log(x)), as_floating, 0.2);
  unary(OF_ONE(sin), ANY(std::sin(x)), as_floating);
  unary(OF_ONE(cos), ANY(std::cos(x)), as_floating);
  unary(OF_ONE(tanh), ANY(std::tanh(x)), as_floating, -1.2, 1.2).excused(kSaturation);
  unary(OF_ONE(erf), REAL(std::erf(x)), as_floating);
  unary(OF_ONE(expm1), ANY(near_zero_or(x, 0.5, 1.0 / 6, std::exp(x) - 1.0)), as_floating)
      .excused(kExtremeSlope);
  unary(OF_ONE(log1p), ANY(near_zero_or(x, -0.5, 1.0 / 3, std::log(1.0 + x))), as_floating, -0.5);
  unary(OF_ONE(log2), ANY(std::log(x) / std::log(2.0)), as_floating, 0.2);
  unary(OF_ONE(log10), ANY(std::log(x) / std::log(10.0)), as_floating, 0.2);
  unary(OF_ONE(tan), ANY(std::tan(x)), as_floating, -1.2, 1.2).excused(kSaturation);
  unary(OF_ONE(sinh), ANY(std::sinh(x)), as_floating);
  unary(OF_ONE(cosh), ANY(std::cosh(x)), as_floating);
  unary(OF_ONE(asin), ANY(libm::asin(x)), as_floating, -0.9, 0.9);
  unary(OF_ONE(acos), ANY(libm::acos(x)), as_floating, -0.9, 0.9);
  unary(OF_ONE(atan), ANY(libm::atan(x)), as_floating, -0.8, 0.8);
  unary(OF_ONE(floor), REAL(std::floor(x)));
  unary(OF_ONE(ceil), REAL(std::ceil(x)));
  unary(OF_ONE(round), ANY(Value(std::nearbyint(std::real(x)), std::nearbyint(std::imag(x)))));
  unary(OF_ONE(trunc), REAL(std::trunc(x)));
  unary(OF_ONE(conj), ANY(std::conj(x))).view();
  unary(OF_ONE(real), ANY(std::real(x)), as_real).view();
  unary(OF_ONE(imag), ANY(std::imag(x)), as_real);
}

DType as_complex(DType dtype) { return tg::promote_types(as_floating(dtype), DType::Complex64); }
DType as_real_floating(DType dtype) { return as_real(as_floating(dtype)); }

double plain_lerp(double a, double b, double weight) {
  return static_cast<double>((1.0L - weight) * a + static_cast<long double>(weight) * b);
}

Value plain_lerp(Value a, Value b, Value weight) {
  using Long = std::complex<long double>;
  return static_cast<Value>((1.0L - Long(weight)) * Long(a) + Long(weight) * Long(b));
}

void add_special_rows() {
  unary(OF_ONE(asinh), ANY(libm::asinh(x)), as_floating);
  unary(OF_ONE(acosh), ANY(libm::acosh(x)), as_floating, 1.2, 4);
  unary(OF_ONE(atanh), ANY(libm::atanh(x)), as_floating, -0.9, 0.9);
  unary(OF_ONE(erfc), REAL(std::erfc(x)), as_floating);
  unary(OF_ONE(erfinv), REAL(static_cast<double>(plain_erfinv(x))), as_floating, -0.9, 0.9);
  unary(OF_ONE(lgamma), REAL(std::lgamma(x)), as_floating, 0.2, 6)
      .sample({numbers_of({4}, {-0.3, -0.7, -1.4, -5.5})});
  unary(OF_ONE(digamma), REAL(static_cast<double>(plain_digamma(x))), as_floating, 0.2, 6)
      .sample({numbers_of({4}, {-0.3, -0.7, -1.4, -5.5})});
  binary(OF_TWO(hypot), REAL_PAIR(std::hypot(a, b)), as_floating);
  binary(OF_TWO(logaddexp), REAL_PAIR(static_cast<double>(plain_logaddexp(a, b))), as_floating);
  binary(OF_TWO(xlogy), REAL_PAIR(a == 0 && !std::isnan(b) ? 0 : a * std::log(b)), as_floating,
         0.2);
  binary(OF_TWO(copysign), REAL_PAIR(std::copysign(a, b)), as_floating);
  // The step depends on the dtype, and has exact tests of its own. From an infinity it is not
  // small.
  binary(OF_TWO(nextafter), REAL_PAIR(std::isinf(a) ? NAN : std::nextafter(a, b)), as_floating);
  unary(OF_ONE(angle), ANY(std::atan2(std::imag(x), std::real(x))), as_real_floating);
  binary(OF_TWO(make_complex), REAL_PAIR(Value(a, b)), as_complex)
      .in_peer("torch", "lambda a, b: torch.complex(a, b)");

  const auto blend = [](const Value* x, bool complex) {
    return complex ? plain_lerp(x[0], x[1], x[2])
                   : plain_lerp(x[0].real(), x[1].real(), x[2].real());
  };
  op(OP(lerp, in[0], in[1], in[2]), element_wise(blend, as_floating))
      .excused(kPartialSums)
      .sample({numbers({4, 3}), numbers({4, 3}), numbers({4, 3}, -1, 2)})
      .sample({numbers({2, 1}), numbers({3}), numbers({}, 0, 1)})
      .sample({numbers({}), numbers({67}), numbers({67}, 0, 1)})
      .sample({numbers({0, 3}), numbers({3}), numbers({})})
      .large({numbers({263, 401}), numbers({401}), numbers({263, 1}, 0, 1)})
      .timed(BY_ROWS(numbers({n, 500}), numbers({n, 500}), numbers({n, 500}, 0, 1)))
      .refuses<tg::ShapeError>({numbers({2}), numbers({2}), numbers({3})}, "[3]");
  binary(OP(lerp, in[0], in[1], 0.25), ANY_PAIR(plain_lerp(a, b, 0.25)), as_floating);

  const auto replaced = [](double x) {
    return std::isnan(x) ? 0.5 : std::isinf(x) ? (x > 0 ? 7 : -9) : x;
  };
  unary(OP(nan_to_num, in[0], OPTION(nan, 0.5) + OPTION(posinf, 7.0) + OPTION(neginf, -9.0)),
        [=](auto x) { return Value(replaced(std::real(x)), replaced(std::imag(x))); });
}

void add_activation_rows() {
  unary(OF_ONE(sigmoid), ANY(plain_sigmoid(x)), as_floating, -2, 2).excused(kSaturation);
  unary(OF_ONE(log_sigmoid), REAL(-plain_softplus(-x)), as_floating);
  unary(OF_ONE(softplus), plain_softplus, as_floating);
  unary(OF_ONE(relu), REAL(std::max(x, 0.0))).in_place(OP(relu_, in[0]));
  unary(OP(leaky_relu, in[0], 0.25), REAL(x > 0 ? x : x / 4), as_floating);
  unary(OP(elu, in[0], 1.5), REAL(x > 0 ? x : 1.5 * std::expm1(x)), as_floating);
  unary(OF_ONE(silu), REAL(x > -700 ? x * plain_sigmoid(x) : x * std::exp(x / 2) * std::exp(x / 2)),
        as_floating);
  unary(OF_ONE(gelu), REAL(x * std::erfc(-x / std::sqrt(2.0)) / 2), as_floating);
  unary(OP(gelu, in[0], OPTION(approximate, true)), REAL(tanh_gelu(x)), as_floating);
}

void add_comparison_rows() {
  const Sample unusual{numbers_of({4}, {NAN, kInfinity, -kInfinity, 1})};
  unary(OF_ONE(isnan), ANY(std::isnan(std::abs(x))), as_bool).sample(unusual);
  unary(OF_ONE(isinf), ANY(std::abs(x) == kInfinity), as_bool).sample(unusual);
  unary(OF_ONE(isfinite), ANY(std::abs(x) < kInfinity), as_bool).sample(unusual);
  binary(OF_TWO(equal), ANY_PAIR(a == b), as_bool);
  binary(OF_TWO(not_equal), ANY_PAIR(a != b), as_bool);
  binary(OF_TWO(less), REAL_PAIR(a < b), as_bool);
  binary(OF_TWO(less_equal), REAL_PAIR(a <= b), as_bool);
  binary(OF_TWO(greater), REAL_PAIR(a > b), as_bool);
  binary(OF_TWO(greater_equal), REAL_PAIR(a >= b), as_bool);
  binary(OF_TWO(logical_and), ANY_PAIR(a != 0.0 && b != 0.0), as_bool);
  binary(OF_TWO(logical_or), ANY_PAIR(a != 0.0 || b != 0.0), as_bool);
  binary(OF_TWO(logical_xor), ANY_PAIR((a != 0.0) != (b != 0.0)), as_bool);
  unary(OF_ONE(logical_not), ANY(x == 0.0), as_bool);
  binary(OF_TWO(bitwise_and), REAL_PAIR(bits(a) & bits(b))).dtypes(kBool | kIntegers);
  binary(OF_TWO(bitwise_or), REAL_PAIR(bits(a) | bits(b))).dtypes(kBool | kIntegers);
  binary(OF_TWO(bitwise_xor), REAL_PAIR(bits(a) ^ bits(b))).dtypes(kBool | kIntegers);
  Row& complement = op(OF_ONE(bitwise_not), [](Arrays in) {
    for (Value& x : in[0].values) x = (in[0].dtype == DType::Bool ? 1.0 : -1.0) - x;
    return in[0];
  });
  with_unary_samples(complement, -3, 3).dtypes(kBool | kIntegers);
  binary(OF_TWO(bitwise_left_shift), REAL_PAIR(b < 0 ? 0 : a * std::exp2(b)), as_same, -1, 4, 0)
      .dtypes(kIntegers);
  binary(OF_TWO(bitwise_right_shift), REAL_PAIR(std::floor(a / std::exp2(b < 0 ? 64 : b))), as_same,
         -1, 4, -100)
      .dtypes(kIntegers);
  unary(OF_ONE(signbit), REAL(std::signbit(x)), as_bool);
  binary(OP(isclose, in[0], in[1], OPTION(rtol, 0.25) + OPTION(atol, 0.625)),
         ANY_PAIR(a == b || (std::isfinite(std::abs(a - b)) &&
                             std::abs(a - b) <= 0.625 + 0.25 * std::abs(b))),
         as_bool);
  tested_by({"allclose", "array_equal"}, "Comparisons.OfWholeTensors");
}

void add_choice_rows() {
  op(OP(where, in[0], in[1], in[2]),
     element_wise([](const Value* x, bool) { return x[0] != 0.0 ? x[1] : x[2]; }, as_same))
      .sample({mask({2, 3}), numbers({2, 3}), numbers({2, 3})})
      .sample({mask({5, 1}), numbers({3}), numbers({})})
      .sample({mask({0}), numbers({1}), numbers({2, 0})})
      .large({mask({263, 401}), numbers({263, 401}), numbers({401})})
      .timed(BY_ROWS(mask({n, 500}), numbers({n, 500}), numbers({n, 500})))
      .refuses<tg::DTypeError>({numbers({2}), numbers({2}), numbers({2})}, "Bool")
      .refuses<tg::ShapeError>({mask({2}), numbers({3}), numbers({3})}, "[3]");
  const auto clipped = [](const Value* x, bool) {
    return Value(plain_min(plain_max(x[0].real(), x[1].real()), x[2].real()));
  };
  op(OP(clip, in[0], in[1], in[2]), element_wise(clipped, as_same))
      .in_place(OP(clip_, in[0], in[1], in[2]))
      .dtypes(kReals)
      .sample({numbers({4, 3}), numbers({4, 3}), numbers({3})})
      .sample({numbers({67}), numbers({}, -2, -1), numbers({}, 1, 2)})
      .sample({numbers({0}), numbers({}), numbers({})})
      .timed(BY_ROWS(numbers({n, 500}), numbers({500}, -2, -1), numbers({500}, 1, 2)))
      .large({numbers({263, 401}), numbers({401}, -2, 0), numbers({}, 1, 2)});
  unary(OP(clip, in[0], 0, 2), REAL(std::clamp(x, 0.0, 2.0)), as_counted)
      .in_place(OP(clip_, in[0], 0, 2));
  unary(OP(clip, in[0], 1, std::nullopt), REAL(plain_max(x, 1.0)), as_counted)
      .in_place(OP(clip_, in[0], 1, std::nullopt));
  op(OP(clip, in[0], std::nullopt, in[1]),
     element_wise([](const Value* x, bool) { return Value(plain_min(x[0].real(), x[1].real())); },
                  as_same))
      .in_place(OP(clip_, in[0], std::nullopt, in[1]))
      .dtypes(kReals)
      .sample({numbers({4, 3}), numbers({3})});

  const Reference second = element_wise([](const Value* x, bool) { return x[1]; }, as_same);
  op(OP(copy_, in[0].clone(), in[1]), second)
      .sample({numbers({2, 3}), numbers({3})})
      .sample({numbers({0, 3}), numbers({})})
      .large({numbers({263, 401}), numbers({263, 1})})
      .timed(BY_ROWS(numbers({n, 500}), numbers({n, 500})))
      .refuses<tg::ShapeError>({numbers({3}), numbers({2, 3})}, "[2, 3]");
  op(OP(fill_, in[0].clone(), in[1]), second)
      .sample({numbers({2, 3}), numbers({})})
      .sample({numbers({0}), numbers({1})})
      .large({numbers({263, 401}), numbers({})})
      .timed(BY_ROWS(numbers({n, 500}), numbers({})))
      .refuses<tg::ShapeError>({numbers({3}), numbers({3})}, "one element");
}

}  // namespace

OP_ROWS(maths) {
  add_arithmetic_rows();
  add_function_rows();
  add_special_rows();
  add_activation_rows();
  add_comparison_rows();
  add_choice_rows();
}

}  // namespace test
