#include "grad_ops/src/gradcheck/check_op/subject.h"

#include <tapegrad/detail/mismatch.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ops/src/common/scaling.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad::op_checks {
namespace {

/// Beyond so many elements in the inputs and outputs, comparing every derivative takes too long.
constexpr int64_t kMostForFullCheck = 500;

int64_t differentiable_elements(const Tensors& tensors) {
  int64_t count = 0;
  for (const size_t i : differentiable_among(tensors)) count += tensors[i].numel();
  return count;
}

double largest_finite(const Tensor& x) {
  if (x.numel() == 0) return 0;
  const Tensor sizes = abs(widest(x));
  return max(where(isfinite(sizes), sizes, 0)).item<double>();
}

}  // namespace

bool has_derivative(const Tensor& x) { return x.defined() && is_differentiable(x.dtype()); }

std::vector<size_t> differentiable_among(const Tensors& tensors) {
  std::vector<size_t> numbers;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (has_derivative(tensors[i])) numbers.push_back(i);
  }
  return numbers;
}

Tensors copies_of(Tensors tensors, double scale) {
  for (Tensor& x : tensors) {
    if (x.defined()) x = scale != 1 && has_derivative(x) ? x * scale : kernels::copy_of(x);
  }
  return tensors;
}

Tensors tracked(Tensors tensors) {
  for (const size_t i : differentiable_among(tensors)) tensors[i].requires_grad_();
  return tensors;
}

double rounding_of(DType dtype) {
  const double epsilon = epsilon_of(real_dtype(dtype));
  return std::min(4096 * epsilon, std::sqrt(epsilon));
}

std::string bit_difference(const Tensor& actual, const Tensor& expected) {
  std::string text = detail::mismatch(actual, expected, 0, 0);
  if (!text.empty() || !actual.defined() || actual.numel() == 0) return text;
  const auto bytes = static_cast<size_t>(actual.numel() * element_size(actual.dtype()));
  const bool is_same =
      std::memcmp(bytes_of(kernels::copy_of(actual)), bytes_of(expected), bytes) == 0;
  return is_same ? "" : "the sign of a zero or the bits of a NaN differ";
}

std::string first_difference(const Results& actual, const Results& expected,
                             FunctionRef<std::string(Tensors Results::*, size_t)> differ) {
  if (actual.outputs.size() != expected.outputs.size()) {
    return join("there are ", actual.outputs.size(), " outputs, expected ",
                expected.outputs.size());
  }
  for (size_t i = 0; i < actual.outputs.size(); ++i) {
    const std::string text = differ(&Results::outputs, i);
    if (!text.empty()) return join("output ", i, ": ", text);
  }
  for (const size_t i : differentiable_among(actual.gradients)) {
    const std::string text = differ(&Results::gradients, i);
    if (!text.empty()) return join("the gradient of input ", i, ": ", text);
  }
  return "";
}

Subject::Subject(const GradcheckFunction& function, const Tensors& inputs,
                 const GradcheckOptions& options)
    : function_(function), options_(options), inputs_(inputs) {
  for (Tensor& x : inputs_) {
    if (!x.defined()) continue;
    x = kernels::copy_of(x, has_derivative(x) ? of_same_kind(x.dtype(), options.dtype) : x.dtype());
  }
  plain_ = run(tracked(copies_of(inputs_)));
  options_.fast |= differentiable_elements(inputs_) + differentiable_elements(plain_.outputs) >
                   kMostForFullCheck;
}

Tensors Subject::forward(const Tensors& arguments) const {
  default_generator().set_state(random_start_.state);
  return function_(arguments).tensors();
}

Tensor Subject::weights_like(const Tensor& x, size_t stream) const {
  Generator generator;
  // The complement, so that they are not the numbers that the caller drew for an input.
  generator.set_state({.seed = ~options_.seed, .offset = stream});
  return randn_like(x, generator);
}

Tensors Subject::backward(const Tensors& arguments, const Tensors& outputs, double scale,
                          std::optional<size_t> only_output) const {
  // The op may lead to a tape of the caller's, which must stay whole.
  GradOptions how{.retain_graph = true, .allow_unused = true};
  Tensors roots;
  for (const size_t i : differentiable_among(outputs)) {
    if (!outputs[i].requires_grad() || only_output.value_or(i) != i) continue;
    roots.push_back(outputs[i]);
    how.grad_outputs.push_back(weights_like(outputs[i], i) * scale);
  }
  Tensors leaves;
  std::vector<size_t> numbers;
  for (const size_t i : differentiable_among(arguments)) {
    if (!arguments[i].requires_grad()) continue;
    leaves.push_back(arguments[i]);
    numbers.push_back(i);
  }
  const Tensors found =
      roots.empty() || leaves.empty() ? Tensors(leaves.size()) : grad(roots, leaves, how);
  Tensors gradients(arguments.size());
  for (size_t i = 0; i < leaves.size(); ++i) {
    gradients[numbers[i]] = found[i].defined()
                                ? kernels::copy_of(found[i])
                                : kernels::filled(leaves[i].shape(), 0, leaves[i].dtype());
  }
  return gradients;
}

Results Subject::run(const Tensors& arguments, double scale) const {
  const Tensors outputs = forward(arguments);
  return {copies_of(outputs), backward(arguments, outputs, scale)};
}

GradcheckFunction Subject::for_gradcheck() const {
  return [this](Tensors arguments) {
    // `gradcheck` copies only the others, and a write to these would reach its next call.
    for (Tensor& x : arguments) {
      if (x.defined() && !has_derivative(x)) x = kernels::copy_of(x);
    }
    return forward(arguments);
  };
}

std::array<double, 6> Subject::nudges() const {
  std::array<double, 6> factors = {1, 2, 3, 5, 8, 13};
  for (double& factor : factors) factor = 1 + factor * epsilon_of(options_.dtype);
  return factors;
}

std::string Subject::difference(const Results& actual, const Results& expected,
                                const Tensors& inputs) const {
  std::vector<Results> nudged;
  return first_difference(actual, expected, [&](Tensors Results::*list, size_t i) {
    const Tensor& got = (actual.*list)[i];
    const Tensor& wanted = (expected.*list)[i];
    if (!has_derivative(wanted)) return detail::mismatch(got, wanted, 0, 0);
    const double rounding = rounding_of(wanted.dtype()) * largest_finite(wanted);
    if (detail::mismatch(got, wanted, 0, rounding).empty()) return std::string();
    if (nudged.empty()) {
      for (const double scale : nudges()) {
        nudged.push_back(run(tracked(copies_of(inputs, scale)), scale));
      }
    }
    double noise = 0;
    for (const Results& near : nudged) {
      const Tensors& others = near.*list;
      if (i >= others.size() || !has_derivative(others[i])) continue;
      if (others[i].shape() != wanted.shape()) continue;
      noise = std::max(noise, largest_finite(others[i] - wanted));
    }
    return detail::mismatch(got, wanted, 0, rounding + kNoiseMargin * noise);
  });
}

}  // namespace tapegrad::op_checks
