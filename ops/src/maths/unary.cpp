#include <tapegrad/maths.h>

#include "autograd/src/tape/record.h"
#include "ops/src/maths/elementwise.h"
#include "ops/src/maths/nodes.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// A unary op whose result is floating or complex.
Tensor function_of(const char* name, const Tensor& x, const ElementKernel& kernel,
                   const UnaryRule& rule) {
  if (is_tracing()) {
    return trace_with([name, kernel = &kernel, rule = &rule](
                          const Tensor& y) { return function_of(name, y, *kernel, *rule); },
                      x);
  }
  const OpScope scope(name, {x});
  return record_unary(compute(kernel, float_if_integral(x.dtype()), {x}), x, rule);
}

Tensor function_of(const char* name, const Tensor& x, double parameter, const ElementKernel& kernel,
                   const UnaryRule& rule) {
  if (is_tracing()) {
    return trace_with(
        [name, parameter, kernel = &kernel, rule = &rule](const Tensor& y) {
          return function_of(name, y, parameter, *kernel, *rule);
        },
        x);
  }
  const OpScope scope(name, {x});
  Tensor out = compute(kernel, float_if_integral(x.dtype()), {x, Scalar(parameter)});
  return record_unary(std::move(out), x, rule, parameter);
}

Tensor piecewise_constant(const char* name, const Tensor& x, const ElementKernel& kernel) {
  if (is_tracing()) {
    return trace_with(
        [name, kernel = &kernel](const Tensor& y) { return piecewise_constant(name, y, *kernel); },
        x);
  }
  const OpScope scope(name, {x});
  Tensor out = compute(kernel, x.dtype(), {x});
  record<ZeroGradientNode>(out, {x});
  return out;
}

}  // namespace

Tensor negative(const Tensor& x) {
  if (is_tracing()) return trace_op(negative, x);
  const OpScope scope("negative", {x});
  Tensor out = compute(maths().negative, x.dtype(), {x});
  record<ScaleNode>(out, {x}, -1);
  return out;
}

Tensor abs(const Tensor& x) {
  if (is_tracing()) return trace_op(abs, x);
  const OpScope scope("abs", {x});
  Tensor out = compute(maths().abs[x.dtype()], real_dtype(x.dtype()), {x});
  return record_unary(std::move(out), x, kAbsRule);
}

Tensor sign(const Tensor& x) {
  if (!x.defined() || !is_complex(x.dtype())) return piecewise_constant("sign", x, maths().sign);
  return function_of("sign", x, maths().sign, kComplexSignRule);
}

Tensor square(const Tensor& x) {
  if (is_tracing()) return trace_op(square, x);
  const OpScope scope("square", {x});
  return record_unary(compute(maths().multiply, x.dtype(), {x, x}), x, kSquareRule);
}

Tensor reciprocal(const Tensor& x) {
  if (is_tracing()) return trace_op(reciprocal, x);
  const OpScope scope("reciprocal", {x});
  Tensor out = compute(maths().divide, float_if_integral(x.dtype()), {Scalar(1), x});
  return record_unary(std::move(out), x, kReciprocalRule);
}

Tensor sqrt(const Tensor& x) { return function_of("sqrt", x, maths().sqrt, kSqrtRule); }

Tensor rsqrt(const Tensor& x) { return function_of("rsqrt", x, maths().rsqrt, kRsqrtRule); }

Tensor exp(const Tensor& x) { return function_of("exp", x, maths().exp, kExpRule); }

Tensor expm1(const Tensor& x) { return function_of("expm1", x, maths().expm1, kExpm1Rule); }

Tensor log(const Tensor& x) { return function_of("log", x, maths().log, kLogRule); }

Tensor log1p(const Tensor& x) { return function_of("log1p", x, maths().log1p, kLog1pRule); }

Tensor log2(const Tensor& x) { return function_of("log2", x, maths().log2, kLog2Rule); }

Tensor log10(const Tensor& x) { return function_of("log10", x, maths().log10, kLog10Rule); }

Tensor sin(const Tensor& x) { return function_of("sin", x, maths().sin, kSinRule); }

Tensor cos(const Tensor& x) { return function_of("cos", x, maths().cos, kCosRule); }

Tensor tan(const Tensor& x) { return function_of("tan", x, maths().tan, kTanRule); }

Tensor sinh(const Tensor& x) { return function_of("sinh", x, maths().sinh, kSinhRule); }

Tensor cosh(const Tensor& x) { return function_of("cosh", x, maths().cosh, kCoshRule); }

Tensor tanh(const Tensor& x) { return function_of("tanh", x, maths().tanh, kTanhRule); }

Tensor asin(const Tensor& x) { return function_of("asin", x, maths().asin, kAsinRule); }

Tensor acos(const Tensor& x) { return function_of("acos", x, maths().acos, kAcosRule); }

Tensor atan(const Tensor& x) { return function_of("atan", x, maths().atan, kAtanRule); }

Tensor asinh(const Tensor& x) { return function_of("asinh", x, maths().asinh, kAsinhRule); }

Tensor acosh(const Tensor& x) { return function_of("acosh", x, maths().acosh, kAcoshRule); }

Tensor atanh(const Tensor& x) { return function_of("atanh", x, maths().atanh, kAtanhRule); }

Tensor erf(const Tensor& x) { return function_of("erf", x, maths().erf, kErfRule); }

Tensor erfc(const Tensor& x) { return function_of("erfc", x, maths().erfc, kErfcRule); }

Tensor erfinv(const Tensor& x) { return function_of("erfinv", x, maths().erfinv, kErfinvRule); }

Tensor lgamma(const Tensor& x) { return function_of("lgamma", x, maths().lgamma, kLgammaRule); }

Tensor digamma(const Tensor& x) { return function_of("digamma", x, maths().digamma, kDigammaRule); }

Tensor sigmoid(const Tensor& x) { return function_of("sigmoid", x, maths().sigmoid, kSigmoidRule); }

Tensor log_sigmoid(const Tensor& x) {
  return function_of("log_sigmoid", x, maths().log_sigmoid, kLogSigmoidRule);
}

Tensor softplus(const Tensor& x) {
  return function_of("softplus", x, maths().softplus, kSoftplusRule);
}

Tensor silu(const Tensor& x) { return function_of("silu", x, maths().silu, kSiluRule); }

Tensor relu(const Tensor& x) {
  if (is_tracing()) return trace_op(relu, x);
  const OpScope scope("relu", {x});
  return record_unary(compute(maths().relu, x.dtype(), {x}), x, kReluRule);
}

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  // Minus infinity times a zero slope would be NaN.
  const ElementKernel& kernel = negative_slope == 0 ? maths().relu : maths().leaky_relu;
  return function_of("leaky_relu", x, negative_slope, kernel, kLeakyReluRule);
}

Tensor elu(const Tensor& x, double alpha) {
  return function_of("elu", x, alpha, maths().elu, kEluRule);
}

Tensor gelu(const Tensor& x, const GeluOptions& options) {
  return options.approximate ? function_of("gelu", x, maths().gelu_tanh, kGeluTanhRule)
                             : function_of("gelu", x, maths().gelu, kGeluRule);
}

Tensor floor(const Tensor& x) { return piecewise_constant("floor", x, maths().floor); }
Tensor ceil(const Tensor& x) { return piecewise_constant("ceil", x, maths().ceil); }
Tensor round(const Tensor& x) { return piecewise_constant("round", x, maths().round); }
Tensor trunc(const Tensor& x) { return piecewise_constant("trunc", x, maths().trunc); }

Tensor conj(const Tensor& x) {
  if (x.defined() && !is_complex(x.dtype())) return x;
  if (is_tracing()) return trace_op(conj, x);
  const OpScope scope("conj", {x});
  Tensor out = compute(maths().conj, x.dtype(), {x});
  record<ConjNode>(out, {x});
  return out;
}

Tensor real(const Tensor& x) {
  if (x.defined() && !is_complex(x.dtype())) return x;
  if (is_tracing()) return trace_op(real, x);
  const OpScope scope("real", {x});
  return x.to(real_dtype(x.dtype()));
}

Tensor imag(const Tensor& x) {
  if (is_tracing()) return trace_op(imag, x);
  const OpScope scope("imag", {x});
  if (!is_complex(x.dtype())) {
    Tensor zeros = kernels::filled(x.shape(), 0, x.dtype());
    record<ZeroGradientNode>(zeros, {x});
    return zeros;
  }
  // The imaginary part is the real part of -i x.
  Tensor out = compute(maths().imag[x.dtype()], real_dtype(x.dtype()), {x});
  record<ScaleNode>(out, {x}, std::complex<double>(0, -1));
  return out;
}

Tensor angle(const Tensor& x) {
  if (is_tracing()) return trace_op(angle, x);
  const OpScope scope("angle", {x});
  const DType dtype = float_if_integral(x.dtype());
  Tensor out = compute(maths().angle[dtype], real_dtype(dtype), {x});
  if (is_complex(dtype)) return record_unary(std::move(out), x, kAngleRule);
  record<ZeroGradientNode>(out, {x});
  return out;
}

}  // namespace tapegrad
