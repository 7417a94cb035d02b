#include <tapegrad/maths.h>

#include <cmath>
#include <limits>

#include "autograd/src/tape/record.h"
#include "autograd/src/upcalls.h"
#include "ops/src/maths/elementwise.h"
#include "ops/src/maths/nodes.h"
#include "ops/src/maths/special/huber.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

Tensor arithmetic(const ElementKernel& kernel, DType dtype, const Operand& a, const Operand& b) {
  return compute(kernel[dtype_that_holds(a, dtype_that_holds(b, dtype))], dtype, {a, b});
}

/// Records `out` as an op whose gradients use both operands, and returns it.
Tensor record_binary(Tensor out, const BinaryRule& rule, const Operand& a, const Operand& b) {
  if (auto* node = record<BinaryNode>(out, {a, b}, rule)) {
    node->save_operand(node->saved.a, a);
    node->save_operand(node->saved.b, b);
  }
  return out;
}

Tensor apply(const ElementKernel& kernel, const BinaryRule& rule, DType dtype, const Operand& a,
             const Operand& b) {
  return record_binary(arithmetic(kernel, dtype, a, b), rule, a, b);
}

Tensor choose(const ElementKernel& kernel, const BinaryRule& rule, const Operand& a,
              const Operand& b) {
  const DType dtype = fitting_dtype({a, b});
  return record_binary(compute(kernel, dtype, {Passed(a, dtype), Passed(b, dtype)}), rule, a, b);
}

/// The dtype of `floor_divide` and `remainder`, once the divisor is known to be usable.
DType floor_division_dtype(const Operand& a, const Operand& b) {
  const DType dtype = fitting_dtype({a, b});
  if (is_integer(dtype) && !is_all_true(not_equal(b, 0))) {
    fail<ValueError>("an integer divisor is zero; mask it out, or convert to a floating dtype");
  }
  return dtype;
}

/// The usual exponents have quicker kernels than the general one.
Tensor power_of_number(const Tensor& base, double exponent, DType dtype) {
  if (exponent == 0) return kernels::filled(base.shape(), 1, dtype);
  if (exponent == 1) return converted(base, dtype);
  if (exponent == 2) return compute(maths().multiply, dtype, {base, base});
  if (exponent == 3) return compute(maths().cube, dtype, {base});
  if (exponent == -2) return compute(maths().inverse_square, dtype, {base});
  if (exponent == -1) return compute(maths().divide, dtype, {Scalar(1), base});
  if (exponent == 0.5) return compute(maths().sqrt, dtype, {base});
  if (exponent == -0.5) {
    return compute(is_complex(dtype) ? maths().rsqrt : maths().inverse_root, dtype, {base});
  }
  return compute(maths().pow, dtype, {base, Scalar(exponent)});
}

/// Whether the powers of `base` are the exponentials of multiples of its logarithm, at any
/// exponent.
bool has_plain_logarithm(const Operand& base, DType dtype) {
  // Its low part comes from a long double.
  if (dtype == DType::Float64 && std::numeric_limits<long double>::digits < 64) return false;
  if (base.is_tensor() || is_complex(base.number().dtype())) return false;
  const auto value = base.number().to<double>();
  return value > 0 && value != 1 && std::isfinite(value);
}

Tensor power_of_base(double base, const Tensor& exponent, DType dtype) {
  const kernels::ElementLoop& loop = maths().power_of_base[dtype];
  const long double logarithm = std::log(static_cast<long double>(base));
  const double high = loop.writes == DType::Float32 ? static_cast<float>(logarithm)
                                                    : static_cast<double>(logarithm);
  const auto low = static_cast<double>(logarithm - high);
  return compute(loop, dtype, {exponent, Scalar(high), Scalar(low)});
}

}  // namespace

Tensor add(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(add, a, b);
  const OpScope scope("add", {a, b});
  Tensor out = compute(maths().add, result_dtype(a, b), {a, b});
  record<AddNode>(out, {a, b});
  return out;
}

Tensor upcalls::add(const Tensor& a, const Tensor& b) { return tapegrad::add(a, b); }

Tensor subtract(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(subtract, a, b);
  const OpScope scope("subtract", {a, b});
  Tensor out = compute(maths().subtract, result_dtype(a, b), {a, b});
  record<SubtractNode>(out, {a, b});
  return out;
}

Tensor multiply(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(multiply, a, b);
  const OpScope scope("multiply", {a, b});
  const DType dtype = result_dtype(a, b);
  // The 16-bit loops take a number second.
  Tensor out = a.is_tensor() ? arithmetic(maths().multiply, dtype, a, b)
                             : arithmetic(maths().multiply, dtype, b, a);
  if (!b.is_tensor()) {
    record<ScaleNode>(out, {a}, b.number());
  } else if (!a.is_tensor()) {
    record<ScaleNode>(out, {b}, a.number());
  } else if (auto* node = record<MultiplyNode>(out, {a, b})) {
    node->save_factors(a.tensor(), b.tensor());
  }
  return out;
}

Tensor divide(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(divide, a, b);
  const OpScope scope("divide", {a, b});
  Tensor out = arithmetic(maths().divide, float_if_integral(result_dtype(a, b)), a, b);
  if (!b.is_tensor()) {
    record<ScaleNode>(out, {a}, b.number(), /*dividing=*/true);
  } else if (auto* node = record<BinaryNode>(out, {a, b}, kDivideRule)) {
    if (node->tracks(1)) node->save_operand(node->saved.a, a);
    node->save_operand(node->saved.b, b);
  }
  return out;
}

Tensor floor_divide(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(floor_divide, a, b);
  const OpScope scope("floor_divide", {a, b});
  Tensor out = arithmetic(maths().floor_divide, floor_division_dtype(a, b), a, b);
  record<ZeroGradientNode>(out, {a, b});
  return out;
}

Tensor remainder(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(remainder, a, b);
  const OpScope scope("remainder", {a, b});
  const DType dtype = floor_division_dtype(a, b);
  if (is_recorded({b})) return apply(maths().remainder, kRemainderRule, dtype, a, b);
  Tensor out = arithmetic(maths().remainder, dtype, a, b);
  record<AddNode>(out, {a});
  return out;
}

Tensor pow(const Operand& base, const Operand& exponent) {
  if (is_tracing()) return trace_op(pow, base, exponent);
  const OpScope scope("pow", {base, exponent});
  const DType dtype = fitting_dtype({base, exponent});
  if (exponent.is_tensor() && is_differentiable(dtype) && has_plain_logarithm(base, dtype)) {
    const auto number = base.number().to<double>();
    return record_unary(power_of_base(number, exponent.tensor(), dtype), exponent.tensor(),
                        kPowerOfBaseRule, number);
  }
  if (exponent.is_tensor() || is_complex(exponent.number().dtype())) {
    return apply(maths().pow, kPowRule, dtype, base, exponent);
  }
  const auto power = exponent.number().to<double>();
  if (is_integer(dtype) && power < 0) {
    fail<ValueError>("got the exponent ", exponent.number(), " for ", dtype,
                     "; a negative power needs a floating base or exponent");
  }
  if (!base.is_tensor() || (!is_differentiable(dtype) && power != 2 && power != 3)) {
    return compute(maths().pow, dtype, {base, exponent});
  }
  Tensor out = power_of_number(base.tensor(), power, dtype);
  if (power == 0) {
    record<ZeroGradientNode>(out, {base});
    return out;
  }
  if (power == 1) {
    record<AddNode>(out, {base});
    return out;
  }
  return record_unary(std::move(out), base.tensor(), power == 2 ? kSquareRule : kPowerRule, power);
}

Tensor maximum(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(maximum, a, b);
  const OpScope scope("maximum", {a, b});
  return choose(maths().maximum, kMaximumRule, a, b);
}

Tensor minimum(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(minimum, a, b);
  const OpScope scope("minimum", {a, b});
  return choose(maths().minimum, kMinimumRule, a, b);
}

Tensor atan2(const Operand& y, const Operand& x) {
  if (is_tracing()) return trace_op(atan2, y, x);
  const OpScope scope("atan2", {y, x});
  return apply(maths().atan2, kAtan2Rule, float_if_integral(result_dtype(y, x)), y, x);
}

Tensor hypot(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(hypot, a, b);
  const OpScope scope("hypot", {a, b});
  return apply(maths().hypot, kHypotRule, float_if_integral(result_dtype(a, b)), a, b);
}

Tensor logaddexp(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(logaddexp, a, b);
  const OpScope scope("logaddexp", {a, b});
  return apply(maths().logaddexp, kLogaddexpRule, float_if_integral(result_dtype(a, b)), a, b);
}

Tensor xlogy(const Operand& x, const Operand& y) {
  if (is_tracing()) return trace_op(xlogy, x, y);
  const OpScope scope("xlogy", {x, y});
  return apply(maths().xlogy, kXlogyRule, float_if_integral(result_dtype(x, y)), x, y);
}

Tensor huber(const Operand& d, const Operand& delta) {
  if (is_tracing()) return trace_op(huber, d, delta);
  const OpScope scope("huber", {d, delta});
  return apply(maths().huber, kHuberRule, result_dtype(d, delta), d, delta);
}

Tensor smooth_l1(const Operand& d, const Operand& delta) {
  if (is_tracing()) return trace_op(smooth_l1, d, delta);
  const OpScope scope("smooth_l1", {d, delta});
  return apply(maths().smooth_l1, kSmoothL1Rule, result_dtype(d, delta), d, delta);
}

Tensor copysign(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(copysign, a, b);
  const OpScope scope("copysign", {a, b});
  const DType dtype = float_if_integral(result_dtype(a, b));
  return record_binary(compute(maths().copysign, dtype, {Passed(a, dtype), b}), kCopysignRule, a,
                       b);
}

Tensor nextafter(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(nextafter, a, b);
  const OpScope scope("nextafter", {a, b});
  Tensor out = compute(maths().nextafter, float_if_integral(result_dtype(a, b)), {a, b});
  record<BinaryNode>(out, {a, b}, kNextafterRule);
  return out;
}

Tensor make_complex(const Operand& real, const Operand& imag) {
  if (is_tracing()) return trace_op(make_complex, real, imag);
  const OpScope scope("make_complex", {real, imag});
  const DType parts = float_if_integral(result_dtype(real, imag));
  Tensor out =
      compute(maths().make_complex[parts], promote_types(parts, DType::Complex64), {real, imag});
  record<MakeComplexNode>(out, {real, imag});
  return out;
}

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(where, condition, a, b);
  const OpScope scope("where", {condition, a, b});
  if (condition.dtype() != DType::Bool) {
    fail<DTypeError>("the condition is ", condition.dtype(),
                     "; it needs Bool, such as the result of a comparison");
  }
  const DType dtype = fitting_dtype({a, b});
  Tensor out = compute(maths().where, dtype, {condition, Passed(a, dtype), Passed(b, dtype)});
  if (auto* node = record<WhereNode>(out, {a, b})) node->saved.condition.save(condition);
  return out;
}

Tensor clip(const Tensor& x, const Operand& low, const Operand& high) {
  if (is_tracing()) return trace_op(clip, x, low, high);
  const OpScope scope("clip", {x, low, high});
  const DType dtype = fitting_dtype({x, low, high});
  Tensor out =
      compute(maths().clip, dtype, {Passed(x, dtype), Passed(low, dtype), Passed(high, dtype)});
  if (auto* node = record<ClipNode>(out, {x, low, high})) {
    node->saved.from_x.save(compute(maths().is_unclipped[dtype], DType::Bool, {x, low, high}));
    if (node->tracks(ClipNode::kLow) || node->tracks(ClipNode::kHigh)) {
      const Tensor raised = compute(maths().maximum, compute_dtype(dtype), {x, low});
      node->saved.from_high.save(compute(maths().less[dtype], DType::Bool, {high, raised}));
    }
  }
  return out;
}

}  // namespace tapegrad
