// Seeded random formulas, fused and not.

#include <tapegrad/tapegrad.h>

#include <random>

#include "tests/support/expect.h"
#include "tests/support/leaks.h"

namespace test {
namespace {

using tg::DType;
using tg::Tensor;
using Tensors = std::vector<Tensor>;
using In = const Tensor&;
using Term = Tensor (*)(In a, In b);

#define TERM(formula) \
  (+[]([[maybe_unused]] In a, [[maybe_unused]] In b) -> Tensor { return formula; })

const std::vector<Term> kTermsOfAnyKind = {TERM(a + b),
                                           TERM(a - 0.5 * b),
                                           TERM(a* b),
                                           TERM(a / b),
                                           TERM(a / 3),
                                           TERM(2 / a),
                                           TERM(-a),
                                           TERM(a* a),
                                           TERM(tg::abs(a)),
                                           TERM(tg::sign(a)),
                                           TERM(tg::square(a)),
                                           TERM(tg::reciprocal(a)),
                                           TERM(tg::sqrt(a)),
                                           TERM(tg::rsqrt(a)),
                                           TERM(tg::exp(a)),
                                           TERM(tg::expm1(a)),
                                           TERM(tg::log(a)),
                                           TERM(tg::log1p(a)),
                                           TERM(tg::log2(a)),
                                           TERM(tg::log10(a)),
                                           TERM(tg::sin(a)),
                                           TERM(tg::cos(a)),
                                           TERM(tg::tan(a)),
                                           TERM(tg::sinh(a)),
                                           TERM(tg::cosh(a)),
                                           TERM(tg::tanh(a)),
                                           TERM(tg::asin(a)),
                                           TERM(tg::acos(a)),
                                           TERM(tg::atan(a)),
                                           TERM(tg::asinh(a)),
                                           TERM(tg::acosh(a + 1)),
                                           TERM(tg::atanh(a)),
                                           TERM(tg::lerp(a, b, 0.3)),
                                           TERM(tg::lerp(2, a, b)),
                                           TERM(tg::angle(a) + b),
                                           TERM(tg::nan_to_num(a, {.nan = 1, .posinf = 2})),
                                           TERM(tg::where(tg::isclose(a, b, {.atol = 0.2}), a, 1)),
                                           TERM(tg::sigmoid(a)),
                                           TERM(tg::pow(a, b)),
                                           TERM(tg::pow(a, 3)),
                                           TERM(tg::pow(a, -1.5)),
                                           TERM(tg::pow(a, 0) + b),
                                           TERM(tg::pow(2, a)),
                                           TERM(tg::conj(a) * b),
                                           TERM(tg::real(a) + tg::imag(b)),
                                           TERM(tg::where(tg::isfinite(a) & (a != b), a, 1)),
                                           TERM(a.detach() * b),
                                           TERM(a.clone() + tg::ones_like(b)),
                                           TERM(a * 1e-40 * 1e40)};

const std::vector<Term> kRealTerms = {TERM(tg::maximum(a, b)),
                                      TERM(tg::minimum(a, 0.25)),
                                      TERM(tg::atan2(a, b)),
                                      TERM(tg::hypot(a, b)),
                                      TERM(tg::logaddexp(a, b)),
                                      TERM(tg::xlogy(a, b)),
                                      TERM(tg::copysign(a, b - 0.5)),
                                      TERM(tg::nextafter(a, b)),
                                      TERM(tg::abs(tg::make_complex(a, b))),
                                      TERM(tg::signbit(a - 0.5) * b),
                                      TERM(tg::bitwise_left_shift((a > b).to(DType::Int8), 2) * b),
                                      TERM(tg::erfc(a)),
                                      TERM(tg::erfinv(a)),
                                      TERM(tg::lgamma(a)),
                                      TERM(tg::digamma(a)),
                                      TERM(a % b),
                                      TERM(a % 0.3),
                                      TERM(tg::floor_divide(a, b) + a),
                                      TERM(tg::clip(a, 0.2, 0.7)),
                                      TERM(tg::clip(a, -b, b)),
                                      TERM(tg::clip(a, std::nullopt, b)),
                                      TERM(tg::where(a < b, a, b * 2)),
                                      TERM(tg::where((a >= 0.5) ^ ~tg::isnan(b), 0.1, b)),
                                      TERM((a > b) * a),
                                      TERM(tg::relu(a - b)),
                                      TERM(tg::leaky_relu(a - 0.5, 0.2)),
                                      TERM(tg::elu(a - 1, 0.7)),
                                      TERM(tg::silu(a)),
                                      TERM(tg::gelu(a)),
                                      TERM(tg::gelu(a, {.approximate = true})),
                                      TERM(tg::erf(a)),
                                      TERM(tg::softplus(a)),
                                      TERM(tg::log_sigmoid(a)),
                                      TERM(tg::floor(3 * a) * b),
                                      TERM(tg::round(a) + tg::ceil(b) * tg::trunc(a)),
                                      TERM((a * 9).to(DType::Int16) * b),
                                      TERM(a.to(DType::BFloat16) * b),
                                      TERM(a.to(DType::Float64) + b)};

class Draw {
 public:
  explicit Draw(int seed) : bits_(static_cast<uint32_t>(seed)) { tg::manual_seed(seed); }

  size_t below(size_t count) { return bits_() % count; }
  template <class T>
  T among(const std::vector<T>& choices) {
    return choices[below(choices.size())];
  }

  /// Each term takes the one before it and any earlier value.
  tg::ElementwiseFunction formula(size_t inputs, size_t length, bool is_real) {
    std::vector<std::pair<Term, size_t>> terms;
    for (size_t i = 0; i < length; ++i) {
      terms.emplace_back(among(is_real && below(3) == 0 ? kRealTerms : kTermsOfAnyKind),
                         below(inputs + i));
    }
    return [terms](Tensors values) {
      for (const auto& [term, other] : terms) values.push_back(term(values.back(), values[other]));
      return values.back();
    };
  }

  Tensor numbers(const tg::Shape& shape, DType dtype) {
    Tensor x = tg::rand(shape, DType::Float64) * 0.8 + 0.1;
    if (tg::is_complex(dtype)) x = x + tg::rand(shape, DType::Float64) * std::complex<double>(0, 1);
    return x.to(dtype);
  }

  /// A tensor of three axes, in one of the layouts that the driver tells apart.
  Tensor laid_out(const tg::Shape& shape, DType dtype) {
    const int64_t a = shape[0], b = shape[1], c = shape[2];
    switch (below(6)) {
      case 0: return tg::swapaxes(numbers({a, c, b}, dtype), 1, 2);
      case 1: return tg::swapaxes(numbers({c, b, a}, dtype), 0, 2);
      case 2:
        return numbers({a, b + 2, c + 2},
                       dtype)[{tg::Slice(), tg::Slice(1, -1), tg::Slice(2, c + 2)}];
      case 3:
        return numbers({a, b, 2 * c}, dtype)[{tg::Slice(), tg::Slice(), tg::Slice({}, {}, -2)}];
      default: return numbers(shape, dtype);
    }
  }

  Tensor broadcast(tg::Shape shape, DType dtype) {
    if (below(6) == 0) return numbers({}, dtype);
    for (int64_t& size : shape) size = below(4) == 0 ? 1 : size;
    return laid_out(shape, dtype);
  }

 private:
  std::mt19937 bits_;
};

const std::vector<tg::Shape> kShapes = {{2, 3, 5},   {1, 1, 3001}, {3, 41, 70},
                                        {700, 3, 3}, {2, 5, 257},  {2, 0, 3}};
const std::vector<DType> kFloats = {DType::Float32, DType::Float64, DType::Float16,
                                    DType::BFloat16};

/// Zero where the unfused gradient is not finite, since the sign and payload of a NaN are not
/// fixed.
Tensor where_finite(In x, In unfused) { return tg::where(tg::isfinite(unfused), x, 0); }

class FusedFormulas : public LeakChecked {};

TEST_F(FusedFormulas, GiveTheBitsOfTheUnfusedOps) {
  for (int seed = 0; seed < 200; ++seed) {
    Draw draw(seed);
    const bool is_real = seed % 5 != 0;
    const tg::Shape shape = draw.among(kShapes);
    Tensors inputs;
    for (size_t count = 1 + draw.below(5); inputs.size() < count;) {
      const DType complex = draw.below(2) == 0 ? DType::Complex64 : DType::Complex128;
      inputs.push_back(
          draw.broadcast(shape, is_real || draw.below(3) == 0 ? draw.among(kFloats) : complex));
    }
    const auto f = draw.formula(inputs.size(), 1 + draw.below(8), is_real);
    const Tensor expected = f(inputs).tensors()[0];
    const Tensor actual = tg::fuse(f)(inputs);
    EXPECT_TRUE(tg::array_equal(tg::isnan(actual), tg::isnan(expected))) << "seed " << seed;
    EXPECT_TRUE(is_identical(tg::where(tg::isnan(actual), 0, actual),
                             tg::where(tg::isnan(expected), 0, expected)))
        << "seed " << seed;
  }
}

TEST_F(FusedFormulas, GiveTheBitsOfTheUnfusedGradientsIfNothingIsBroadcast) {
  for (int seed = 0; seed < 300; ++seed) {
    Draw draw(seed);
    const bool is_real = seed % 5 != 0;
    const DType dtype = is_real ? draw.among(kFloats) : DType::Complex64;
    const tg::Shape shape = seed % 10 == 1 ? kShapes[2] : kShapes[0];
    Tensors inputs;
    for (size_t count = 1 + draw.below(3); inputs.size() < count;)
      inputs.push_back(draw.laid_out(shape, dtype).detach().requires_grad_());
    const auto f = draw.formula(inputs.size(), 1 + draw.below(6), is_real);
    const Tensor plain = f(inputs).tensors()[0];
    const Tensor fused = tg::fuse(f)(inputs);
    ASSERT_EQ(fused.requires_grad(), plain.requires_grad()) << "seed " << seed;
    if (!plain.requires_grad()) continue;
    const tg::GradOptions options = {.grad_outputs = {draw.laid_out(shape, plain.dtype())},
                                     .allow_unused = true};
    const Tensors expected = tg::grad(plain, inputs, options);
    const Tensors actual = tg::grad(fused, inputs, options);
    for (size_t i = 0; i < inputs.size(); ++i) {
      ASSERT_EQ(actual[i].defined(), expected[i].defined()) << "seed " << seed;
      if (!expected[i].defined()) continue;
      EXPECT_TRUE(is_identical(where_finite(actual[i], expected[i]),
                               where_finite(expected[i], expected[i])))
          << "seed " << seed << ", input " << i;
    }
  }
}

TEST_F(FusedFormulas, SumTheGradientsOfBroadcastInputsAlikeOnAnyThreads) {
  const auto f = [](const Tensors& in) {
    return tg::tanh(in[0] * tg::exp(in[1] * in[2])) + in[3] / (1 + in[1]);
  };
  const tg::FusedFunction fused = tg::fuse(f);
  for (int seed = 0; seed < 24; ++seed) {
    Draw draw(seed);
    const DType dtype = kFloats[seed % kFloats.size()];
    const tg::Shape shape = seed < 4 ? tg::Shape{3, 200, 101} : draw.among(kShapes);
    Tensors inputs = {draw.laid_out(shape, dtype), draw.broadcast(shape, dtype),
                      draw.numbers({}, dtype), draw.broadcast(shape, dtype)};
    for (Tensor& x : inputs) x = x.detach().requires_grad_();
    const auto gradients = [&](const auto& function, int threads) {
      const ThreadCount count(threads);
      return tg::grad(tg::mean(function(inputs)), inputs);
    };
    const Tensors expected = gradients(f, 1), alone = gradients(fused, 1),
                  shared = gradients(fused, 3);
    const double tolerance = dtype == DType::Float64   ? 1e-13
                             : dtype == DType::Float32 ? 1e-5
                                                       : 0.02;
    for (size_t i = 0; i < inputs.size(); ++i) {
      EXPECT_TRUE(is_close(alone[i], expected[i], tolerance)) << "seed " << seed << ", input " << i;
      EXPECT_TRUE(is_identical(shared[i], alone[i])) << "seed " << seed << ", input " << i;
    }
  }
}

TEST_F(FusedFormulas, PassGradcheckToTheSecondOrder) {
  const tg::FusedFunction fused =
      tg::fuse([](const Tensors& in) { return tg::sin(in[0] * in[1]) / (2 + in[2]) + 3 * in[3]; });
  for (const DType dtype : {DType::Float64, DType::Complex128}) {
    Draw draw(0);
    Tensors inputs = {draw.numbers({2, 3}, dtype), draw.numbers({3}, DType::Float64),
                      draw.numbers({}, dtype), draw.numbers({4, 1, 1}, dtype)};
    for (const Tensor& x : inputs) x.requires_grad_();
    EXPECT_TRUE(tg::gradcheck(fused, inputs));
    EXPECT_TRUE(tg::gradgradcheck(fused, inputs));
    const auto of_related_inputs = [&](const Tensors& in) {
      return fused({in[0], in[0], tg::exp(in[0]), in[0]});
    };
    EXPECT_TRUE(tg::gradgradcheck(of_related_inputs, inputs[0]));
  }
}

}  // namespace
}  // namespace test
