#pragma once

#include <tapegrad/gtest.h>
#include <tapegrad/tapegrad.h>

#include <cmath>
#include <complex>
#include <string>

#include "tests/support/expect.h"
#include "tests/support/leaks.h"

namespace test {

using tg::DType;
using tg::Shape;
using tg::Tensor;
using tg::tensor;
using Tensors = std::vector<Tensor>;
using Complex = std::complex<double>;
using enum tg::GradcheckVerdict;

#define OF_X(...)                             \
  [&](const Tensors& in) {                    \
    [[maybe_unused]] const Tensor& x = in[0]; \
    return __VA_ARGS__;                       \
  }

inline Tensor doubles(std::initializer_list<double> values) {
  return tg::from_vector(std::vector(values));
}

/// Numbers of about unit size, the same in each run.
inline Tensor drawn(const Shape& shape, DType dtype = DType::Float64) {
  tg::Generator generator(static_cast<uint64_t>(shape.numel()));
  return tg::randn(shape, dtype, generator);
}

/// From x and the incoming gradient.
using Slope = std::function<Tensor(const Tensor&, const Tensor&)>;

inline tg::CustomOp op_with(const std::string& name, const tg::TensorFunction& forward,
                            const Slope& backward) {
  return {name,
          [=](tg::CustomContext& context, const Tensors& in) {
            context.save_for_backward(in);
            return Tensors{forward(in[0])};
          },
          [=](tg::CustomContext& context, const Tensors& grads) {
            return Tensors{backward(context.saved_tensors()[0], grads[0])};
          }};
}

inline tg::CustomOp square_with(const Slope& backward) {
  return op_with(
      "square", [](const Tensor& x) { return x * x; }, backward);
}

/// The identity, with `factor` times its gradient.
inline tg::CustomOp scaling(double factor) {
  return op_with(
      "scaling", [](const Tensor& x) { return x.clone(); },
      [=](const Tensor& /*x*/, const Tensor& g) { return factor * g; });
}

/// The report has this verdict, and its text holds these words.
inline testing::AssertionResult says(const tg::GradcheckReport& report,
                                     tg::GradcheckVerdict verdict,
                                     std::initializer_list<std::string> parts = {}) {
  const std::string text = to_string(report);
  bool holds = report.verdict == verdict;
  for (const std::string& part : parts) holds = holds && text.find(part) != std::string::npos;
  return testing::AssertionResult(holds) << text;
}

}  // namespace test
