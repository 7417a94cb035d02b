#include "grad_ops/src/maths/slopes.h"

#include <tapegrad/maths.h>

#include "grad_ops/src/maths/elementwise.h"
#include "grad_ops/src/maths/kernels/maths_grad_kernels.h"
#include "ops/src/maths/function_table.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

using In = const Tensor&;

/// A function `g * slope(a, b)`.
struct SlopeRule {
  const char* name;
  ElementKernel kernels::MathsGradKernels::*kernel;
  /// The derivatives of the slope, each times its first argument.
  BinaryRule derivatives;
};

struct SlopeSaved {
  SavedTensor g, a, b;
};

struct SlopeNode final : NodeOf<3, SlopeSaved> {
  explicit SlopeNode(const SlopeRule& function) : rule(&function) {}
  void backward(BackwardStep& step) override;

  const SlopeRule* rule;
};

Tensor times_slope(const SlopeRule& rule, In g, In a, In b) {
  const OpScope scope(rule.name, {g, a, b});
  Tensor out = compute(kernels::maths_grad().*rule.kernel, g.dtype(), {g, a, b});
  if (auto* node = record<SlopeNode>(out, {g, a, b}, rule)) {
    if (node->tracks(1) || node->tracks(2)) node->saved.g.save(g);
    node->saved.a.save(a);
    node->saved.b.save(b);
  }
  return out;
}

void SlopeNode::backward(BackwardStep& step) {
  const Tensor a = conj(unpack(saved.a));
  const Tensor b = conj(unpack(saved.b));
  if (step.needs(0)) step.send(0, times_slope(*rule, step.grad(), a, b));
  if (!step.needs(1) && !step.needs(2)) return;
  const Tensor both = step.grad() * conj(unpack(saved.g));
  for (const int input : {1, 2}) {
    if (step.needs(input)) step.send(input, rule->derivatives.formulas[input - 1](both, a, b));
  }
}

Tensor one_like(In x) { return kernels::filled({}, 1, x.dtype()); }

Tensor angle_slope_by_a(In g, In a, In b) {
  return angle_slope(angle_slope(g, b, a), b, a) - angle_slope(angle_slope(g, a, b), a, b);
}

Tensor base_slope_by_b(In g, In a, In b) {
  const Tensor base = where((a == 0) & (b == 0), 1, a);
  return g * pow(base, b - 1) + exponent_slope(g * b, base, b - 1);
}

Tensor gelu_slope_by_x(In g, In x, In /*unused*/) {
  const Tensor squares = square(clip(x, -kernels::kGateSaturation, kernels::kGateSaturation));
  return g * (kernels::kNormalPeak * (2 - squares) * exp(-0.5 * squares));
}

const SlopeRule kDivisorSlope{"divide_grad",
                              &kernels::MathsGradKernels::divisor,
                              {{[](In g, In, In b) { return divisor_slope(g, one_like(b), b); },
                                [](In g, In a, In b) { return -2 * divisor_slope(g, a, b) / b; }}}};
const SlopeRule kAngleSlope{"atan_grad",
                            &kernels::MathsGradKernels::angle,
                            {{angle_slope_by_a, [](In g, In a, In b) {
                                return -2 * angle_slope(angle_slope(g, a, b), b, a);
                              }}}};
const SlopeRule kBaseSlope{
    "pow_grad",
    &kernels::MathsGradKernels::base,
    {{[](In g, In a, In b) { return base_slope(g * b, where((a == 0) & (b == 0), 1, a), b - 1); },
      base_slope_by_b}}};
const SlopeRule kGeluSlope{"gelu_grad", &kernels::MathsGradKernels::gelu, {{gelu_slope_by_x}}};

}  // namespace

Tensor divisor_slope(In g, In a, In b) { return times_slope(kDivisorSlope, g, a, b); }
Tensor angle_slope(In g, In a, In b) { return times_slope(kAngleSlope, g, a, b); }
Tensor base_slope(In g, In a, In b) { return times_slope(kBaseSlope, g, a, b); }
Tensor gelu_slope(In g, In x) { return times_slope(kGeluSlope, g, x, one_like(x)); }

Tensor exponent_slope(In g, In a, In b) {
  const Tensor power = pow(a, b);
  return power * (g * log(where((power == 0) | ((a == 0) & (real(b) >= 0)), 1, a)));
}

}  // namespace tapegrad
