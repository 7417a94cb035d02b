#include <tapegrad/maths.h>

#include "autograd/src/tape/record.h"
#include "ops/src/maths/elementwise.h"
#include "ops/src/maths/nodes.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

enum class Saves { Operand, Result };

Tensor recorded(Tensor out, const Tensor& x, const UnaryRule& rule, Saves saves,
                double parameter = 0) {
  if (auto* node = record<UnaryBackward>(out, {x}, rule, parameter)) {
    if (saves == Saves::Result) {
      node->save_result(0, out);
    } else {
      node->save(0, x);
    }
  }
  return out;
}

/// A function with fractional results.
Tensor function_of(const char* name, const Tensor& x, const ElementKernel& kernel,
                   const UnaryRule& rule, Saves saves) {
  const OpScope scope(name, {x});
  return recorded(compute(kernel, fractional(x.dtype()), {x}), x, rule, saves);
}

Tensor function_of(const char* name, const Tensor& x, double parameter, const ElementKernel& kernel,
                   const UnaryRule& rule) {
  const OpScope scope(name, {x});
  Tensor out = compute(kernel, fractional(x.dtype()), {x, Scalar(parameter)});
  return recorded(std::move(out), x, rule, Saves::Operand, parameter);
}

/// A function that is flat between its jumps.
Tensor stepped(const char* name, const Tensor& x, const ElementKernel& kernel) {
  const OpScope scope(name, {x});
  Tensor out = compute(kernel, x.dtype(), {x});
  record<FlatBackward>(out, {x});
  return out;
}

}  // namespace

Tensor negative(const Tensor& x) {
  const OpScope scope("negative", {x});
  Tensor out = compute(maths().negative, x.dtype(), {x});
  record<ScaleBackward>(out, {x}, -1);
  return out;
}

Tensor abs(const Tensor& x) {
  const OpScope scope("abs", {x});
  Tensor out = compute(maths().abs[x.dtype()], real_dtype(x.dtype()), {x});
  return recorded(std::move(out), x, kAbsRule, Saves::Operand);
}

Tensor sign(const Tensor& x) {
  if (!x.defined() || !is_complex(x.dtype())) return stepped("sign", x, maths().sign);
  return function_of("sign", x, maths().sign, kComplexSignRule, Saves::Operand);
}

Tensor square(const Tensor& x) {
  const OpScope scope("square", {x});
  return recorded(compute(maths().multiply, x.dtype(), {x, x}), x, kSquareRule, Saves::Operand);
}

Tensor reciprocal(const Tensor& x) {
  const OpScope scope("reciprocal", {x});
  Tensor out = compute(maths().divide, fractional(x.dtype()), {Scalar(1), x});
  return recorded(std::move(out), x, kReciprocalRule, Saves::Result);
}

Tensor sqrt(const Tensor& x) {
  return function_of("sqrt", x, maths().sqrt, kSqrtRule, Saves::Result);
}

Tensor rsqrt(const Tensor& x) {
  return function_of("rsqrt", x, maths().rsqrt, kRsqrtRule, Saves::Result);
}

Tensor exp(const Tensor& x) { return function_of("exp", x, maths().exp, kExpRule, Saves::Result); }

Tensor expm1(const Tensor& x) {
  return function_of("expm1", x, maths().expm1, kExpm1Rule, Saves::Operand);
}

Tensor log(const Tensor& x) { return function_of("log", x, maths().log, kLogRule, Saves::Operand); }

Tensor log1p(const Tensor& x) {
  return function_of("log1p", x, maths().log1p, kLog1pRule, Saves::Operand);
}

Tensor log2(const Tensor& x) {
  return function_of("log2", x, maths().log2, kLog2Rule, Saves::Operand);
}

Tensor sin(const Tensor& x) { return function_of("sin", x, maths().sin, kSinRule, Saves::Operand); }

Tensor cos(const Tensor& x) { return function_of("cos", x, maths().cos, kCosRule, Saves::Operand); }

Tensor tan(const Tensor& x) { return function_of("tan", x, maths().tan, kTanRule, Saves::Result); }

Tensor sinh(const Tensor& x) {
  return function_of("sinh", x, maths().sinh, kSinhRule, Saves::Operand);
}

Tensor cosh(const Tensor& x) {
  return function_of("cosh", x, maths().cosh, kCoshRule, Saves::Operand);
}

Tensor tanh(const Tensor& x) {
  return function_of("tanh", x, maths().tanh, kTanhRule, Saves::Result);
}

Tensor asin(const Tensor& x) {
  return function_of("asin", x, maths().asin, kAsinRule, Saves::Operand);
}

Tensor acos(const Tensor& x) {
  return function_of("acos", x, maths().acos, kAcosRule, Saves::Operand);
}

Tensor atan(const Tensor& x) {
  return function_of("atan", x, maths().atan, kAtanRule, Saves::Operand);
}

Tensor erf(const Tensor& x) { return function_of("erf", x, maths().erf, kErfRule, Saves::Operand); }

Tensor sigmoid(const Tensor& x) {
  return function_of("sigmoid", x, maths().sigmoid, kSigmoidRule, Saves::Result);
}

Tensor log_sigmoid(const Tensor& x) {
  return function_of("log_sigmoid", x, maths().log_sigmoid, kLogSigmoidRule, Saves::Operand);
}

Tensor softplus(const Tensor& x) {
  return function_of("softplus", x, maths().softplus, kSoftplusRule, Saves::Operand);
}

Tensor silu(const Tensor& x) {
  return function_of("silu", x, maths().silu, kSiluRule, Saves::Operand);
}

Tensor relu(const Tensor& x) {
  const OpScope scope("relu", {x});
  return recorded(compute(maths().relu, x.dtype(), {x}), x, kReluRule, Saves::Result);
}

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  return function_of("leaky_relu", x, negative_slope, maths().leaky_relu, kLeakyReluRule);
}

Tensor elu(const Tensor& x, double alpha) {
  return function_of("elu", x, alpha, maths().elu, kEluRule);
}

Tensor gelu(const Tensor& x, const GeluOptions& options) {
  return options.approximate
             ? function_of("gelu", x, maths().gelu_tanh, kGeluTanhRule, Saves::Operand)
             : function_of("gelu", x, maths().gelu, kGeluRule, Saves::Operand);
}

Tensor floor(const Tensor& x) { return stepped("floor", x, maths().floor); }
Tensor ceil(const Tensor& x) { return stepped("ceil", x, maths().ceil); }
Tensor round(const Tensor& x) { return stepped("round", x, maths().round); }
Tensor trunc(const Tensor& x) { return stepped("trunc", x, maths().trunc); }

Tensor conj(const Tensor& x) {
  if (x.defined() && !is_complex(x.dtype())) return x;
  const OpScope scope("conj", {x});
  Tensor out = compute(maths().conj, x.dtype(), {x});
  record<ConjBackward>(out, {x});
  return out;
}

Tensor real(const Tensor& x) {
  if (x.defined() && !is_complex(x.dtype())) return x;
  const OpScope scope("real", {x});
  return x.to(real_dtype(x.dtype()));
}

Tensor imag(const Tensor& x) {
  const OpScope scope("imag", {x});
  if (!is_complex(x.dtype())) {
    Tensor zeros = kernels::filled(x.shape(), 0, x.dtype());
    record<FlatBackward>(zeros, {x});
    return zeros;
  }
  // The imaginary part is the real part of -i x.
  Tensor out = compute(maths().imag[x.dtype()], real_dtype(x.dtype()), {x});
  record<ScaleBackward>(out, {x}, std::complex<double>(0, -1));
  return out;
}

}  // namespace tapegrad
