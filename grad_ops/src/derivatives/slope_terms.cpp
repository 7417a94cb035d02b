#include "grad_ops/src/derivatives/slope_terms.h"

#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <complex>
#include <limits>

#include "autograd/src/upcalls.h"
#include "grad_ops/src/derivatives/strong_zeros.h"
#include "ops/src/common/node_bases.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {
namespace {

constexpr std::complex<double> kImaginaryUnit(0, 1);

bool is_all_real(const Node& node, ForwardStep& step) {
  for (int64_t input = 0; input < step.inputs(); ++input) {
    if (step.has(input) && is_complex(step.tangents(input).dtype())) return false;
  }
  return !is_complex(node.dtype());
}

/// A real slope multiplies a tangent just as it does a gradient.
void add_tangents_as_gradients(Node& node, ForwardStep& step) {
  for (int64_t input = 0; input < step.inputs(); ++input) {
    if (!step.has(input)) continue;
    Tensor tangents = broadcast_view(step.take_aligned(input), step.shape());
    Tensor term = run_backward(node, std::move(tangents), {input, step.shape(), step.dtype()});
    if (term.defined()) step.add(std::move(term));
  }
}

}  // namespace

SlopeTerms::SlopeTerms(Node& node, ForwardStep& step, FunctionRef<Shape(int64_t)> shape_of)
    : step_(step) {
  PoolVector<WantedGradient> wanted;
  for (int64_t input = 0; input < step.inputs(); ++input) {
    if (step.has(input)) wanted.push_back({input, shape_of(input), step.tangents(input).dtype()});
  }
  const auto gradients_of = [&](const Scalar& seed) {
    PoolVector<Tensor> found = run_backward(node, kernels::filled(node.shape(), seed, node.dtype()),
                                            wanted, step.is_careful());
    PoolVector<Tensor> by_input(static_cast<size_t>(step.inputs()));
    for (size_t i = 0; i < found.size(); ++i) by_input[wanted[i].input] = std::move(found[i]);
    return by_input;
  };
  of_real_ = gradients_of(1);
  if (is_complex(node.dtype())) of_imaginary_ = gradients_of(kImaginaryUnit);
}

bool SlopeTerms::are_in_range() const {
  return std::ranges::all_of(of_real_, [](const Tensor& slope) {
    if (!slope.defined()) return true;
    const double least = slope.dtype() == DType::Float64 ? std::numeric_limits<double>::min()
                                                         : std::numeric_limits<float>::min();
    return kernels::is_within(slope, {.least = least});
  });
}

Tensor SlopeTerms::take(int64_t input) {
  const Tensor slope = std::move(of_real_[input]);
  if (!slope.defined()) return {};
  const Strong strong = strong_zeros(step_);
  Tensor tangents = step_.take_aligned(input, slope.ndim());
  if (!is_complex(tangents.dtype())) return times(std::move(tangents), slope, strong);
  // Each part of the result is a real function, whose gradient is conjugated.
  const auto part = [&](const Tensor& gradient) {
    return real(times(tangents, conj(gradient), strong));
  };
  if (of_imaginary_.empty()) return part(slope);
  return part(slope) + part(of_imaginary_[input]) * kImaginaryUnit;
}

void elementwise_jvp(Node& node, ForwardStep& step) {
  const bool can_be_direct = !step.is_careful() && is_all_real(node, step);
  if (can_be_direct && (step.count() == 1 || is_half(node.dtype()))) {
    return add_tangents_as_gradients(node, step);
  }
  SlopeTerms terms(node, step, [&](int64_t) { return node.shape(); });
  if (can_be_direct && !terms.are_in_range()) return add_tangents_as_gradients(node, step);
  for (int64_t input = 0; input < step.inputs(); ++input) {
    if (Tensor term = terms.take(input); term.defined()) step.add(std::move(term));
  }
}

void reduction_jvp(Node& node, ForwardStep& step) {
  const Tensor terms =
      SlopeTerms(node, step, [&](int64_t input) { return step.input_shape(input); }).take(0);
  if (!terms.defined()) return;
  const Coupling coupling = node.coupling(0, step.input_shape(0));
  step.add_reshaped(
      upcalls::sum_to(reshape(terms, step.batched(coupling.input)), step.batched(coupling.result)));
}

}  // namespace tapegrad
