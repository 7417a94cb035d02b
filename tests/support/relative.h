#pragma once

#include <gtest/gtest.h>
#include <tapegrad/autograd.h>
#include <tapegrad/creation.h>

#include <cmath>
#include <functional>
#include <vector>

#include "tests/support/array.h"

// For results that are huge or tiny, where an absolute tolerance says nothing.
namespace test {

/// Each element is within `tolerance * |expected|`, so a zero or an infinity must be exact.
inline testing::AssertionResult has_digits(const Tensor& x, const std::vector<double>& expected,
                                           double tolerance = 1e-5) {
  const Array found(x.detach());
  if (found.values.size() != expected.size()) return testing::AssertionFailure() << x.shape();
  for (size_t i = 0; i < expected.size(); ++i) {
    const double value = found.values[i].real();
    if (value == expected[i] || std::abs(value / expected[i] - 1) <= tolerance) continue;
    return testing::AssertionFailure()
           << "element " << i << " is " << value << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

/// Checks `f(x)`, and the gradient of its sum by both the fused and the recorded rules.
inline void expect_digits(const std::function<Tensor(const Tensor&)>& f, const Tensor& x,
                          const std::vector<double>& values, const std::vector<double>& gradient,
                          double tolerance = 1e-5) {
  for (const bool create_graph : {false, true}) {
    SCOPED_TRACE(testing::Message() << x << (create_graph ? " recorded" : ""));
    const Tensor leaf = x.detach().requires_grad_();
    const Tensor y = f(leaf);
    EXPECT_TRUE(has_digits(y, values, tolerance));
    const tg::GradOptions options{.grad_outputs = {tg::ones_like(y)}, .create_graph = create_graph};
    EXPECT_TRUE(
        has_digits(tg::grad(std::vector{y}, std::vector{leaf}, options)[0], gradient, tolerance));
  }
}

inline Tensor doubles(const std::vector<double>& values) {
  return tg::from_vector(values, {std::ssize(values)});
}

}  // namespace test
