// The vector kernels of two operands against the C library.
#include <gtest/gtest.h>
#include <tapegrad/tapegrad.h>

#include <cmath>
#include <iomanip>
#include <limits>

#include "tests/ops/maths/plain_special.h"
#include "tests/ops/maths/ulps.h"
#include "tests/support/array.h"

namespace test {
namespace {

using BinaryOp = Tensor (*)(const tg::Operand&, const tg::Operand&);

template <class T>
class BinaryAccuracy : public testing::Test {
 protected:
  using Limits = std::numeric_limits<T>;
  using Wide = std::conditional_t<sizeof(T) == 4, double, long double>;
  static constexpr int kDraws = sizeof(T) == 4 ? 100'000 : 20'000;

  /// Starts with every pair of special values, of either sign.
  BinaryAccuracy() {
    std::vector<T> special;
    for (const T x : {T{0}, Limits::denorm_min(), Limits::min(), T{0.1}, T{0.5}, T{1}, T{2}, T{3},
                      T{2.5}, 1 / Limits::epsilon() + 1, T{1e30}, Limits::max(), Limits::infinity(),
                      Limits::quiet_NaN()}) {
      special.insert(special.end(), {x, -x});
    }
    for (const T first : special) {
      for (const T second : special) add(first, second);
    }
  }

  void add(double first, double second) {
    a_.push_back(static_cast<T>(first));
    b_.push_back(static_cast<T>(second));
  }

  double within(double reach) { return (2 * random_.unit() - 1) * reach; }
  /// Of either sign, and up to so many octaves from 1.
  double spread(double octaves) { return std::copysign(std::exp2(within(octaves)), within(1)); }

  void add_pairs_of_every_size() {
    for (int i = 0; i < kDraws; ++i) {
      for (const double octaves : {2, 30, Limits::max_exponent})
        add(spread(octaves), spread(octaves));
    }
  }

  /// Errors are in units of the result's last place, or of the `scale`'s if that is larger.
  void expect_within(double most_ulps, BinaryOp op, Wide (*reference)(Wide, Wide),
                     T (*scale)(T, T) = nullptr) {
    const auto found = op(tg::from_vector(a_), tg::from_vector(b_)).template to_vector<T>();
    double worst = 0;
    size_t place = 0;
    for (size_t i = 0; i < found.size(); ++i) {
      const double error =
          ulps(found[i], reference(a_[i], b_[i]), scale != nullptr ? scale(a_[i], b_[i]) : 0);
      if (error <= worst) continue;
      worst = std::isnan(error) ? HUGE_VAL : error;
      place = i;
    }
    RecordProperty("ulps", std::to_string(worst));
    EXPECT_LE(worst, most_ulps) << std::setprecision(17) << "at " << a_[place] << " and "
                                << b_[place] << ": " << found[place];
  }

 private:
  Random random_{1};
  std::vector<T> a_, b_;
};

using FloatAndDouble = testing::Types<float, double>;
TYPED_TEST_SUITE(BinaryAccuracy, FloatAndDouble, );

TYPED_TEST(BinaryAccuracy, OfPow) {
  const double octaves = TestFixture::Limits::max_exponent;
  for (int i = 0; i < TestFixture::kDraws; ++i) {
    // Powers that reach both ends of the range, where an error in the logarithm counts most.
    for (const double reach : {0.001, 0.6, octaves}) {
      const double base = std::abs(this->spread(reach));
      this->add(base, this->within(1.1 * octaves) / std::log2(base));
    }
    this->add(this->within(4), std::round(this->within(40)) / 2);
  }
  this->expect_within(kMostUlps, tg::pow, [](auto a, auto b) { return std::pow(a, b); });
}

TYPED_TEST(BinaryAccuracy, OfPowIsExactWhereThePowerFits) {
  std::vector<TypeParam> bases, exponents, powers;
  for (int64_t base = 2; base < 200; ++base) {
    int64_t power = 1;
    for (int exponent = 0; power >> TestFixture::Limits::digits == 0; ++exponent, power *= base) {
      bases.push_back(static_cast<TypeParam>(base));
      exponents.push_back(static_cast<TypeParam>(exponent));
      powers.push_back(static_cast<TypeParam>(power));
    }
  }
  const Tensor found = tg::pow(tg::from_vector(bases), tg::from_vector(exponents));
  EXPECT_EQ(found.to_vector<TypeParam>(), powers);
  for (size_t i = 0; i < bases.size(); ++i) {
    const Tensor exponent = tg::full({}, exponents[i], found.dtype());
    EXPECT_EQ(tg::pow(bases[i], exponent).template item<TypeParam>(), powers[i]);
  }
  using Limits = typename TestFixture::Limits;
  const int lowest = Limits::min_exponent - Limits::digits;
  const auto octaves = tg::pow(2, tg::arange(lowest, Limits::max_exponent, 1, found.dtype()));
  int exponent = lowest;
  for (const double power : octaves.template to_vector<double>()) {
    EXPECT_EQ(power, std::ldexp(1.0, exponent++));
  }
}

TYPED_TEST(BinaryAccuracy, OfAtan2) {
  this->add_pairs_of_every_size();
  this->expect_within(kMostUlps, tg::atan2, [](auto y, auto x) { return std::atan2(y, x); });
}

TYPED_TEST(BinaryAccuracy, OfHypot) {
  this->add_pairs_of_every_size();
  this->expect_within(kMostUlps, tg::hypot, [](auto a, auto b) { return std::hypot(a, b); });
}

TYPED_TEST(BinaryAccuracy, OfXlogy) {
  this->add_pairs_of_every_size();
  this->expect_within(kMostUlps, tg::xlogy, [](auto x, auto y) {
    return x == 0 && !std::isnan(y) ? 0 : x * std::log(y);
  });
}

TYPED_TEST(BinaryAccuracy, OfLogaddexp) {
  this->add_pairs_of_every_size();
  for (int i = 0; i < 2000; ++i)
    this->add(0, this->within(-std::log(TestFixture::Limits::denorm_min())));
  // The larger operand and what is added to it may cancel, and the difference is rounded.
  const auto scale = [](TypeParam a, TypeParam b) -> TypeParam {
    const TypeParam gap = std::abs(a - b);
    return a == 0 || !std::isfinite(gap)
               ? 0
               : std::max(std::abs(std::max(a, b)), (1 + gap) * std::exp(-gap));
  };
  this->expect_within(
      kMostUlps, tg::logaddexp,
      []<class W>(W a, W b) { return static_cast<W>(plain_logaddexp(a, b)); }, scale);
}

TYPED_TEST(BinaryAccuracy, OfCopysignAndNextafter) {
  this->expect_within(0, tg::copysign, [](auto a, auto b) { return std::copysign(a, b); });
  this->expect_within(0, tg::nextafter, []<class W>(W a, W b) -> W {
    return std::nextafter(static_cast<TypeParam>(a), static_cast<TypeParam>(b));
  });
}

template <class W>
W floored_remainder(W a, W b) {
  const W rest = std::fmod(a, b);
  return std::copysign(rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest, b);
}

TYPED_TEST(BinaryAccuracy, OfRemainder) {
  for (int i = 0; i < TestFixture::kDraws / 4; ++i) {
    const auto divisor = static_cast<TypeParam>(this->spread(10));
    // A rounded multiple of the divisor is just above or just below a true one.
    this->add(divisor * std::round(this->spread(TestFixture::Limits::digits + 2)), divisor);
    this->add(this->spread(60), divisor);
  }
  this->expect_within(0.501, tg::remainder, floored_remainder);
}

TYPED_TEST(BinaryAccuracy, OfFloorDivide) {
  using Wide = typename TestFixture::Wide;
  std::vector<TypeParam> a, b, quotients;
  for (int i = 0; i < 5000; ++i) {
    b.push_back(static_cast<TypeParam>(this->spread(10)));
    a.push_back(static_cast<TypeParam>(b.back() * std::round(this->within(4000)) / 2));
    const Wide multiple = a.back() - floored_remainder<Wide>(a.back(), b.back());
    quotients.push_back(static_cast<TypeParam>(std::round(multiple / b.back())));
  }
  const Tensor found = tg::floor_divide(tg::from_vector(a), tg::from_vector(b));
  EXPECT_EQ(found.to_vector<TypeParam>(), quotients);
}

}  // namespace
}  // namespace test
