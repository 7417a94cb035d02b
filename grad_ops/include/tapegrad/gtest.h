#pragma once

#include <gtest/gtest.h>
#include <tapegrad/check_op.h>
#include <tapegrad/detail/mismatch.h>
#include <tapegrad/gradcheck.h>

#include <cmath>
#include <optional>
#include <string>

// Assertions for EXPECT_TRUE and ASSERT_TRUE. Programs that include this header link GoogleTest
// themselves.
//
//     EXPECT_TRUE(gtest::passes(check_op(my_op, {x})));
//     EXPECT_TRUE(gtest::is_near(my_op({x})[0], x * x, {.rtol = 1e-3}));
namespace tapegrad::gtest {

/// Prints the report.
inline ::testing::AssertionResult passes(const GradcheckReport& report) {
  return ::testing::AssertionResult(static_cast<bool>(report)) << "\n" << report;
}

inline ::testing::AssertionResult passes(const CheckOpReport& report) {
  return ::testing::AssertionResult(static_cast<bool>(report)) << "\n" << report;
}

/// A tolerance that is not given follows the dtype, and is zero for integers.
struct NearOptions {
  std::optional<double> rtol = std::nullopt;
  std::optional<double> atol = std::nullopt;
};

/// One shape and dtype, and `|actual - expected| <= atol + rtol * |expected|` everywhere. NaN
/// equals NaN, and an infinity only itself. Nothing is recorded.
inline ::testing::AssertionResult is_near(const Tensor& actual, const Tensor& expected,
                                          const NearOptions& options = {}) {
  for (const double limit : {options.rtol.value_or(0), options.atol.value_or(0)}) {
    if (limit >= 0 && std::isfinite(limit)) continue;
    throw ValueError("is_near: got a tolerance of " + ::testing::PrintToString(limit) +
                     "; rtol and atol must be finite and not negative");
  }
  if (const std::string text = detail::mismatch(actual, expected, options.rtol, options.atol);
      !text.empty()) {
    return ::testing::AssertionFailure() << text;
  }
  return ::testing::AssertionSuccess();
}

/// The same with no tolerance.
inline ::testing::AssertionResult is_equal(const Tensor& actual, const Tensor& expected) {
  return is_near(actual, expected, {.rtol = 0, .atol = 0});
}

}  // namespace tapegrad::gtest
