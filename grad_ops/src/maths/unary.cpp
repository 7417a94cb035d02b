#include <tapegrad/maths.h>

#include <cmath>
#include <numbers>

#include "autograd/src/forward/forward_step.h"
#include "grad_ops/src/derivatives/strong_zeros.h"
#include "grad_ops/src/maths/elementwise.h"
#include "grad_ops/src/maths/kernels/maths_grad_kernels.h"
#include "grad_ops/src/maths/rule_pass.h"
#include "grad_ops/src/maths/slopes.h"
#include "ops/src/maths/function_table.h"
#include "ops/src/maths/nodes.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

using Fused = kernels::MathsGradKernels;
using In = const Tensor&;

constexpr auto kInput = UnaryRule::Saves::Input;
constexpr auto kResult = UnaryRule::Saves::Result;

/// `g / sqrt(1 - x^2)`, accurate near both ends.
Tensor asin_formula(In g, In x, double /*parameter*/) {
  return is_complex(x.dtype()) ? complex_arcsine_slope(g, x) : g * rsqrt((1 - x) * (1 + x));
}

Tensor atan_formula(In g, In x, double /*parameter*/) {
  return angle_slope(g, kernels::filled({}, 1, x.dtype()), x);
}

Tensor asinh_formula(In g, In x, double /*parameter*/) {
  if (!is_complex(x.dtype())) return leg_slope(g, kernels::filled({}, 1, x.dtype()), x);
  // Multiplying by i would lose the sign of a zero, which picks the side of a branch cut.
  return complex_arcsine_slope(g, make_complex(-imag(x), real(x)));
}

Tensor acosh_formula(In g, In x, double /*parameter*/) {
  // Unlike adding 1, subtracting -1 keeps an imaginary part of -0.
  const Tensor above = sqrt(x - -1);
  // The product of complex roots may not fit.
  return is_complex(x.dtype()) ? g / above / sqrt(x - 1) : g / (sqrt(x - 1) * above);
}

Tensor erfinv_formula(In g, In x, double /*parameter*/) {
  return g * (0.5 / std::numbers::inv_sqrtpi * exp(square(erfinv(x))));
}

Tensor angle_formula(In g, In conjugate, double /*parameter*/) {
  const Tensor at_origin = conjugate == 0;
  return where(at_origin, 0, make_complex(0, g) / where(at_origin, 1, conjugate));
}

Tensor nan_to_num_formula(In g, In x, double /*parameter*/) {
  const auto kept = [](In gradient, In part) { return where(isfinite(part), gradient, 0); };
  if (!is_complex(x.dtype())) return kept(g, x);
  return make_complex(kept(real(g), real(x)), kept(imag(g), imag(x)));
}

Tensor power_formula(In g, In x, double p) {
  if (p == 3) return -3 * reciprocal_slope(g, x);  // which is -g x^2
  if (p == -1) return divisor_slope(g, kernels::filled({}, 1, x.dtype()), x);
  // Then x^(p - 1) is in range whenever x^p is, and often has a quick kernel.
  if (p >= 0.5) return (p * g) * pow(x, p - 1);
  return base_slope(g, x, kernels::filled({}, p, x.dtype()));
}

Tensor erf_formula(In g, In x, double /*parameter*/) {
  return g * (2 * std::numbers::inv_sqrtpi * exp(-square(x)));
}

Tensor complex_sign_formula(In g, In conjugate, double /*parameter*/) {
  const Tensor at_origin = conjugate == 0;
  const Tensor x = where(at_origin, 1, conj(conjugate));
  const Tensor unit = sign(x);
  // unit / x is 1 / abs(x), without a modulus that may not fit.
  return where(at_origin, 0, 0.5 * (g - conj(g) * square(unit)) * unit / x);
}

Tensor elu_formula(In g, In x, double alpha) {
  const Tensor positive = x > 0;
  return where(positive, g, g * alpha * exp(where(positive, 0, x)));
}

/// It may overwrite g.
Tensor by_formula(const UnaryRule& rule, In g, In value, double parameter) {
  const auto gradient = [&](In incoming, In saved) {
    const auto widened = [](In x) { return x.to(compute_dtype(x.dtype())); };
    const Tensor wide = rule.formula(widened(incoming), conj(widened(saved)), parameter);
    return thread_state.grad_enabled ? wide : wide.to(saved.dtype());
  };
  if (!is_worth_one_pass(g)) return gradient(g, value);
  Tensor out = g.dtype() == value.dtype() ? reuse_or_allocate(g) : Tensor();
  pass_of(&rule).run([&](OnePass::In in) -> TensorList { return gradient(in[0], in[1]); },
                     {g, value}, {&out, 1}, parameter);
  return out;
}

}  // namespace

// x stands for a saved input, and y for a saved result. A slope may be out of range when the
// gradient is not, so g is multiplied by one factor at a time.
const UnaryRule kAbsRule{kInput, [](In g, In x, double) { return g * sign(conj(x)); }, &Fused::abs};
const UnaryRule kSquareRule{kInput, [](In g, In x, double) { return 2 * (g * x); }, &Fused::square};
const UnaryRule kPowerRule{kInput, power_formula};
const UnaryRule kPowerOfBaseRule{
    kInput, [](In g, In x, double base) { return pow(base, x) * (g * std::log(base)); }};
const UnaryRule kReciprocalRule{kResult, [](In g, In y, double) { return reciprocal_slope(g, y); },
                                &Fused::reciprocal};
const UnaryRule kSqrtRule{kResult, [](In g, In y, double) { return g / (2 * y); }, &Fused::sqrt};
const UnaryRule kRsqrtRule{kResult, [](In g, In y, double) { return rsqrt_slope(g, y); },
                           &Fused::rsqrt};
const UnaryRule kExpRule{kResult, [](In g, In y, double) { return g * y; }, &Fused::exp};
const UnaryRule kExpm1Rule{kInput, [](In g, In x, double) { return g * exp(x); }};
const UnaryRule kLogRule{kInput, [](In g, In x, double) { return g / x; }, &Fused::log};
const UnaryRule kLog1pRule{kInput, [](In g, In x, double) { return g / (1 + x); }};
const UnaryRule kLog2Rule{kInput, [](In g, In x, double) { return g / x * std::numbers::log2e; }};
const UnaryRule kLog10Rule{kInput, [](In g, In x, double) { return g * std::numbers::log10e / x; }};
const UnaryRule kSinRule{kInput, [](In g, In x, double) { return g * cos(x); }};
const UnaryRule kCosRule{kInput, [](In g, In x, double) { return -g * sin(x); }};
const UnaryRule kTanRule{kResult, [](In g, In y, double) { return g * (1 + square(y)); }};
const UnaryRule kSinhRule{kInput, [](In g, In x, double) { return g * cosh(x); }};
const UnaryRule kCoshRule{kInput, [](In g, In x, double) { return g * sinh(x); }};
const UnaryRule kTanhRule{kResult, [](In g, In y, double) { return g * (1 - square(y)); },
                          &Fused::tanh};
const UnaryRule kAsinRule{kInput, asin_formula};
const UnaryRule kAcosRule{kInput, [](In g, In x, double) { return asin_formula(-g, x, 0); }};
const UnaryRule kAtanRule{kInput, atan_formula};
const UnaryRule kErfRule{kInput, erf_formula};
const UnaryRule kAsinhRule{kInput, asinh_formula};
const UnaryRule kAcoshRule{kInput, acosh_formula};
const UnaryRule kAtanhRule{kInput, [](In g, In x, double) { return g / (1 - x) / (1 + x); }};
const UnaryRule kErfcRule{kInput, [](In g, In x, double) { return erf_formula(-g, x, 0); }};
const UnaryRule kErfinvRule{kInput, erfinv_formula};
const UnaryRule kLgammaRule{kInput, [](In g, In x, double) { return polygamma_slope(g, x, 0); }};
const UnaryRule kDigammaRule{kInput, [](In g, In x, double) { return polygamma_slope(g, x, 1); }};
const UnaryRule kAngleRule{kInput, angle_formula};
const UnaryRule kNanToNumRule{kInput, nan_to_num_formula};
const UnaryRule kComplexSignRule{kInput, complex_sign_formula};
const UnaryRule kSigmoidRule{kResult, [](In g, In y, double) { return g * (y * (1 - y)); },
                             &Fused::sigmoid};
const UnaryRule kLogSigmoidRule{kInput, [](In g, In x, double) { return g * sigmoid(-x); },
                                &Fused::log_sigmoid};
const UnaryRule kSoftplusRule{kInput, [](In g, In x, double) { return g * sigmoid(x); },
                              &Fused::softplus};
const UnaryRule kReluRule{kResult, [](In g, In y, double) { return where(y <= 0, 0, g); },
                          &Fused::relu};
const UnaryRule kLeakyReluRule{kInput,
                               [](In g, In x, double slope) { return where(x > 0, g, g * slope); },
                               &Fused::leaky_relu, true};
const UnaryRule kSiluRule{kInput, [](In g, In x, double) { return silu_slope(g, x); },
                          &Fused::silu};
const UnaryRule kEluRule{kInput, elu_formula, &Fused::elu, true};
const UnaryRule kGeluRule{kInput, [](In g, In x, double) { return gelu_slope(g, x); },
                          &Fused::gelu};
const UnaryRule kGeluTanhRule{kInput, [](In g, In x, double) { return gelu_tanh_slope(g, x); },
                              &Fused::gelu_tanh};

void UnaryNode::backward(BackwardStep& step) {
  const Tensor value = unpack(saved.value);
  const Tensor g = step.gradient().take();
  if (rule->fused == nullptr || thread_state.grad_enabled || !is_floating(value.dtype())) {
    return step.send(0, by_formula(*rule, g, value, parameter));
  }
  const ElementKernel& kernel = kernels::maths_grad().*rule->fused;
  step.send(0, rule->takes_parameter
                   ? compute_reusing_grad(g, kernel, {g, value, Scalar(parameter)})
                   : compute_reusing_grad(g, kernel, {g, value}));
}

void ZeroGradientNode::backward(BackwardStep& /*step*/) {}
void ZeroGradientNode::jvp(ForwardStep& /*step*/) {}
void ZeroGradientNode::find_dependencies(PatternStep& /*step*/) {}

void SaturationNode::backward(BackwardStep& step) {
  const Tensor& g = step.grad();
  step.send(0, is_recording_transpose ? g : where(isinf(g), g, clip(g, -most, most)));
}

void SaturationNode::jvp(ForwardStep& step) { step.add(step.take(0)); }

void ConjNode::backward(BackwardStep& step) { step.send(0, conj(step.grad())); }
void ConjNode::jvp(ForwardStep& step) { step.add(conj(step.take(0))); }

}  // namespace tapegrad
