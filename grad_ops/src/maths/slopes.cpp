#include "grad_ops/src/maths/slopes.h"

#include <tapegrad/maths.h>

#include "grad_ops/src/maths/elementwise.h"
#include "grad_ops/src/maths/kernels/maths_grad_kernels.h"
#include "ops/src/common/node_bases.h"
#include "ops/src/common/operands.h"
#include "ops/src/maths/function_table.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

using In = const Tensor&;

/// A function `g * slope(a, b)`, or `g * slope(a)` with an undefined b.
struct SlopeRule {
  const char* name;
  ElementKernel kernels::MathsGradKernels::*kernel;
  /// The derivatives of the slope, each times its first argument.
  BinaryRule derivatives;
};

struct SlopeSaved {
  SavedTensor g, a, b;
};

struct SlopeNode final : Elementwise<NodeOf<3, SlopeSaved>> {
  explicit SlopeNode(const SlopeRule& function) : rule(&function) {}
  void backward(BackwardStep& step) override;

  const SlopeRule* rule;
};

Tensor times_slope(const SlopeRule& rule, In g, In a, In b = {}) {
  const OpScope scope(rule.name, {g, a, if_defined(b)});
  const ElementKernel& kernel = kernels::maths_grad().*rule.kernel;
  Tensor out =
      b.defined() ? compute(kernel, g.dtype(), {g, a, b}) : compute(kernel, g.dtype(), {g, a});
  if (auto* node = record<SlopeNode>(out, {g, a, if_defined(b)}, rule)) {
    if (node->tracks(1) || node->tracks(2)) node->saved.g.save(g);
    node->saved.a.save(a);
    if (b.defined()) node->saved.b.save(b);
  }
  return out;
}

void SlopeNode::backward(BackwardStep& step) {
  const Tensor a = conj(unpack(saved.a));
  const Tensor b = saved.b.was_saved() ? conj(unpack(saved.b)) : Tensor();
  if (step.needs(0)) step.send(0, times_slope(*rule, step.grad(), a, b));
  if (!step.needs(1) && !step.needs(2)) return;
  const Tensor both = step.grad() * conj(unpack(saved.g));
  for (const int input : {1, 2}) {
    if (step.needs(input)) step.send(input, rule->derivatives.formulas[input - 1](both, a, b));
  }
}

Tensor angle_slope_by_a(In g, In a, In b) {
  return angle_slope(angle_slope(g, b, a), b, a) - angle_slope(angle_slope(g, a, b), a, b);
}

/// a, or 1 where both are zero, at which the derivatives of a power or a ratio would be `0 * inf`.
Tensor base_of(In a, In b) { return where((a == 0) & (b == 0), 1, a); }

Tensor share_slope_by_a(In g, In a, In b) { return share_slope(share_slope(g, a, b), b, a); }

Tensor polygamma_slope_by_x(In g, In x, In order);

/// `log(a)`, and zero where a's `power` of b is level although the logarithm is infinite.
Tensor log_of_base(In a, In b, In power) {
  return log(where((power == 0) | ((a == 0) & (real(b) >= 0)), 1, a));
}

Tensor base_slope_by_b(In g, In a, In b) {
  const Tensor base = base_of(a, b);
  const Tensor lower = b - 1;
  const Tensor power = pow(base, lower);
  return g * power * (1 + b * log_of_base(base, lower, power));
}

Tensor clamped_to_gate(In x) {
  return clip(x, -kernels::kGateSaturation, kernels::kGateSaturation);
}

Tensor gelu_slope_by_x(In g, In x, In /*unused*/) {
  const Tensor squares = square(clamped_to_gate(x));
  return g * (kernels::kNormalPeak * (2 - squares) * exp(-0.5 * squares));
}

/// The second derivative of `x * sigmoid(u)`, for `u = linear x + cubic x^3`.
Tensor gated_curvature(In unclamped, double linear, double cubic) {
  const Tensor x = clamped_to_gate(unclamped);
  const Tensor bend = cubic * square(x);
  const Tensor u = x * (linear + bend);
  const Tensor open = sigmoid(u);
  const Tensor shut = sigmoid(-u);
  return open * shut * (2 * linear + 12 * bend + x * square(linear + 3 * bend) * (shut - open));
}

const SlopeRule kReciprocalSlope{"reciprocal_grad",
                                 &kernels::MathsGradKernels::reciprocal,
                                 {{[](In g, In y, In) { return -2 * (g * y); }}}};
const SlopeRule kRsqrtSlope{"rsqrt_grad",
                            &kernels::MathsGradKernels::rsqrt,
                            {{[](In g, In y, In) { return 1.5 * reciprocal_slope(g, y); }}}};
const SlopeRule kArcsineSlope{
    "asin_grad",
    &kernels::MathsGradKernels::arcsine,
    {{[](In g, In x, In) { return complex_arcsine_slope(g * (x / (1 - x) / (1 + x)), x); }}}};
const SlopeRule kDivisorSlope{
    "divide_grad",
    &kernels::MathsGradKernels::divisor,
    {{[](In g, In, In b) { return divisor_slope(g, kernels::filled({}, 1, b.dtype()), b); },
      [](In g, In a, In b) { return -2 * divisor_slope(g, a, b) / b; }}}};
const SlopeRule kAngleSlope{"atan_grad",
                            &kernels::MathsGradKernels::angle,
                            {{angle_slope_by_a, [](In g, In a, In b) {
                                return -2 * angle_slope(angle_slope(g, a, b), b, a);
                              }}}};
const SlopeRule kBaseSlope{
    "pow_grad",
    &kernels::MathsGradKernels::base,
    {{[](In g, In a, In b) { return base_slope(g * b, base_of(a, b), b - 1); }, base_slope_by_b}}};
const SlopeRule kLegSlope{
    "hypot_grad",
    &kernels::MathsGradKernels::leg,
    {{[](In g, In a, In b) { return leg_slope(angle_slope(g, b, a), b, a); },
      [](In g, In a, In b) { return -leg_slope(angle_slope(g, a, b), b, a); }}}};
const SlopeRule kShareSlope{
    "logaddexp_grad",
    &kernels::MathsGradKernels::share,
    {{share_slope_by_a, [](In g, In a, In b) { return -share_slope_by_a(g, a, b); }}}};
const SlopeRule kRatioSlope{
    "xlogy_grad",
    &kernels::MathsGradKernels::ratio,
    {{[](In g, In a, In b) { return where((a == 0) & (b == 0), 0, g) / base_of(b, a); },
      [](In g, In a, In b) { return divisor_slope(g, a, base_of(b, a)); }}}};
const SlopeRule kPolygammaSlope{
    "digamma_grad", &kernels::MathsGradKernels::polygamma, {{polygamma_slope_by_x}}};
const SlopeRule kGeluSlope{"gelu_grad", &kernels::MathsGradKernels::gelu, {{gelu_slope_by_x}}};
const SlopeRule kGeluTanhSlope{
    "gelu_grad", &kernels::MathsGradKernels::gelu_tanh, {{[](In g, In x, In) {
      return g * gated_curvature(x, kernels::kGeluLinear, kernels::kGeluCubic);
    }}}};
const SlopeRule kSiluSlope{"silu_grad",
                           &kernels::MathsGradKernels::silu,
                           {{[](In g, In x, In) { return g * gated_curvature(x, 1, 0); }}}};

Tensor polygamma_slope_by_x(In g, In x, In order) {
  return times_slope(kPolygammaSlope, g, x, order + 1);
}

}  // namespace

Tensor reciprocal_slope(In g, In y) { return times_slope(kReciprocalSlope, g, y); }
Tensor rsqrt_slope(In g, In y) { return times_slope(kRsqrtSlope, g, y); }
Tensor complex_arcsine_slope(In g, In x) { return times_slope(kArcsineSlope, g, x); }
Tensor divisor_slope(In g, In a, In b) { return times_slope(kDivisorSlope, g, a, b); }
Tensor angle_slope(In g, In a, In b) { return times_slope(kAngleSlope, g, a, b); }
Tensor base_slope(In g, In a, In b) { return times_slope(kBaseSlope, g, a, b); }
Tensor leg_slope(In g, In a, In b) { return times_slope(kLegSlope, g, a, b); }
Tensor share_slope(In g, In a, In b) { return times_slope(kShareSlope, g, a, b); }
Tensor ratio_slope(In g, In a, In b) { return times_slope(kRatioSlope, g, a, b); }
Tensor gelu_slope(In g, In x) { return times_slope(kGeluSlope, g, x); }
Tensor gelu_tanh_slope(In g, In x) { return times_slope(kGeluTanhSlope, g, x); }
Tensor silu_slope(In g, In x) { return times_slope(kSiluSlope, g, x); }

Tensor polygamma_slope(In g, In x, int order) {
  return times_slope(kPolygammaSlope, g, x, kernels::filled({}, order, x.dtype()));
}

Tensor exponent_slope(In g, In a, In b) {
  const Tensor power = pow(a, b);
  return power * (g * log_of_base(a, b, power));
}

}  // namespace tapegrad
