#include <tapegrad/maths.h>

#include <cmath>
#include <limits>

#include "ops/src/fuse/one_pass.h"
#include "ops/src/maths/elementwise.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/threads/thread_state.h"

namespace tapegrad {
namespace {

Tensor test(const char* name, const Tensor& x, const ElementKernel& kernel) {
  if (is_tracing()) {
    return trace_with([name, kernel = &kernel](const Tensor& y) { return test(name, y, *kernel); },
                      x);
  }
  const OpScope scope(name, {x});
  return compute(kernel[x.dtype()], DType::Bool, {x});
}

/// A number, and the dtype in which to compare it with a tensor.
struct Comparand {
  Scalar number;
  DType dtype;
};

/// A comparand that gives exact results against integers of `dtype`, with nothing rounded or
/// wrapped.
Comparand exact_integer_comparand(const Scalar& number, DType dtype) {
  const auto real = number.to<double>();
  if (is_floating(number.dtype())) {
    if (real >= 0x1p63 || real < -0x1p63) {
      return {std::copysign(std::numeric_limits<double>::infinity(), real), DType::Float64};
    }
    if (real != std::floor(real)) return {number, DType::Float64};
  }
  const DType least = std::abs(real) <= INT32_MAX ? DType::Int32 : DType::Int64;
  return {number, promote_types(dtype, least)};
}

Comparand comparand(const Scalar& number, const Tensor& x) {
  if (!is_differentiable(x.dtype()) && !is_complex(number.dtype())) {
    return exact_integer_comparand(number, x.dtype());
  }
  // Round the number to the tensor's dtype, so that a tensor filled with it compares equal although
  // the loop works in a wider dtype.
  const DType dtype = result_dtype(x, number);
  if (dtype == DType::Float16) return {number.to<Float16>(), dtype};
  if (dtype == DType::BFloat16) return {number.to<BFloat16>(), dtype};
  if (dtype == DType::Complex64) return {number.to<std::complex<float>>(), dtype};
  return {number, dtype};
}

Tensor compare(const ElementKernel& kernel, const Operand& a, const Operand& b) {
  if (a.is_tensor() && b.is_tensor()) {
    const DType dtype = result_dtype(a, b);
    if (!is_differentiable(dtype)) {
      const DType holds_both = promote_types(a.tensor().dtype(), b.tensor().dtype());
      return compute(kernel[holds_both], DType::Bool, {a, b});
    }
    const auto rounded = [&](const Tensor& x) {
      return x.dtype() == dtype || kernel[dtype].reads[0] == dtype ? x : converted(x, dtype);
    };
    return compute(kernel[dtype], DType::Bool, {rounded(a.tensor()), rounded(b.tensor())});
  }
  if (a.is_tensor()) {
    const Comparand right = comparand(b.number(), a.tensor());
    return compute(kernel[right.dtype], DType::Bool, {a, right.number});
  }
  if (!b.is_tensor())
    return compare(kernel, a, kernels::filled({}, b.number(), b.number().dtype()));
  const Comparand left = comparand(a.number(), b.tensor());
  return compute(kernel[left.dtype], DType::Bool, {left.number, b});
}

Tensor widened(const Operand& operand, DType dtype) {
  return operand.is_tensor() ? operand.tensor().to(dtype)
                             : kernels::filled({}, operand.number(), dtype);
}

Tensor are_close(const Operand& a, const Operand& b, const Tensor& rtol, const Tensor& atol,
                 bool equal_nan) {
  const DType dtype = promote_types(result_dtype(a, b), DType::Float64);
  const Tensor actual = widened(a, dtype);
  const Tensor wanted = widened(b, dtype);
  Tensor distance = abs(actual - wanted);
  if (is_integer(result_dtype(a, b))) {
    // A double rounds long integers, and their own difference wraps only if it is huge.
    const Tensor exact = abs(widened(a, DType::Int64) - widened(b, DType::Int64));
    distance = where(distance < 0x1p62, exact, distance);
  }
  Tensor close = (a == b) | (isfinite(distance) & (distance <= atol + rtol * abs(wanted)));
  if (equal_nan) close = close | (isnan(actual) & isnan(wanted));
  return close;
}

Tensor closeness(const Operand& a, const Operand& b, const AllcloseOptions& options) {
  if (!(options.rtol >= 0 && options.atol >= 0)) {
    fail<ValueError>("got rtol ", options.rtol, " and atol ", options.atol,
                     "; both must be zero or more");
  }
  const ScopedValue<bool> unrecorded(thread_state.grad_enabled, false);
  const ScopedValue<bool> unwatched(thread_state.detect_anomaly, false);
  const Tensor rtol = kernels::filled({}, options.rtol, DType::Float64);
  const Tensor atol = kernels::filled({}, options.atol, DType::Float64);
  if (!a.is_tensor() || !b.is_tensor() || a.tensor().shape() != b.tensor().shape()) {
    return are_close(a, b, rtol, atol, options.equal_nan);
  }
  static constinit OnePass pass;
  Tensor close;
  pass.run(
      [&](OnePass::In in) -> TensorList {
        return are_close(in[0], in[1], in[2], in[3], options.equal_nan);
      },
      {a.tensor(), b.tensor(), rtol, atol}, {&close, 1}, options.equal_nan ? 1 : 0);
  return close;
}

Tensor shift(const ElementKernel& kernel, const Operand& x, const Operand& count) {
  if (!count.is_tensor() && is_integer(count.number().dtype())) {
    // All the counts that shift everything out are alike, and this one fits every dtype.
    const auto by = count.number().to<int64_t>();
    if (by < 0 || by > 64) return shift(kernel, x, 64);
  }
  return compute(kernel, fitting_dtype({x, count}), {x, count});
}

}  // namespace

Tensor isnan(const Tensor& x) { return test("isnan", x, maths().isnan); }
Tensor isinf(const Tensor& x) { return test("isinf", x, maths().isinf); }
Tensor isfinite(const Tensor& x) { return test("isfinite", x, maths().isfinite); }
Tensor signbit(const Tensor& x) { return test("signbit", x, maths().signbit); }

Tensor equal(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(equal, a, b);
  const OpScope scope("equal", {a, b});
  return compare(maths().equal, a, b);
}

Tensor not_equal(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(not_equal, a, b);
  const OpScope scope("not_equal", {a, b});
  return compare(maths().not_equal, a, b);
}

Tensor less(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(less, a, b);
  const OpScope scope("less", {a, b});
  return compare(maths().less, a, b);
}

Tensor less_equal(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(less_equal, a, b);
  const OpScope scope("less_equal", {a, b});
  return compare(maths().less_equal, a, b);
}

Tensor greater(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(greater, a, b);
  const OpScope scope("greater", {a, b});
  return compare(maths().less, b, a);
}

Tensor greater_equal(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(greater_equal, a, b);
  const OpScope scope("greater_equal", {a, b});
  return compare(maths().less_equal, b, a);
}

Tensor logical_and(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(logical_and, a, b);
  const OpScope scope("logical_and", {a, b});
  return compute(maths().bitwise_and, DType::Bool, {a, b});
}

Tensor logical_or(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(logical_or, a, b);
  const OpScope scope("logical_or", {a, b});
  return compute(maths().bitwise_or, DType::Bool, {a, b});
}

Tensor logical_xor(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(logical_xor, a, b);
  const OpScope scope("logical_xor", {a, b});
  return compute(maths().bitwise_xor, DType::Bool, {a, b});
}

Tensor logical_not(const Tensor& x) {
  if (is_tracing()) return trace_op(logical_not, x);
  const OpScope scope("logical_not", {x});
  return compute(maths().bitwise_not, DType::Bool, {x});
}

Tensor bitwise_and(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(bitwise_and, a, b);
  const OpScope scope("bitwise_and", {a, b});
  return compute(maths().bitwise_and, result_dtype(a, b), {a, b});
}

Tensor bitwise_or(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(bitwise_or, a, b);
  const OpScope scope("bitwise_or", {a, b});
  return compute(maths().bitwise_or, result_dtype(a, b), {a, b});
}

Tensor bitwise_xor(const Operand& a, const Operand& b) {
  if (is_tracing()) return trace_op(bitwise_xor, a, b);
  const OpScope scope("bitwise_xor", {a, b});
  return compute(maths().bitwise_xor, result_dtype(a, b), {a, b});
}

Tensor bitwise_not(const Tensor& x) {
  if (is_tracing()) return trace_op(bitwise_not, x);
  const OpScope scope("bitwise_not", {x});
  return compute(maths().bitwise_not, x.dtype(), {x});
}

Tensor bitwise_left_shift(const Operand& x, const Operand& count) {
  if (is_tracing()) return trace_op(bitwise_left_shift, x, count);
  const OpScope scope("bitwise_left_shift", {x, count});
  return shift(maths().left_shift, x, count);
}

Tensor bitwise_right_shift(const Operand& x, const Operand& count) {
  if (is_tracing()) return trace_op(bitwise_right_shift, x, count);
  const OpScope scope("bitwise_right_shift", {x, count});
  return shift(maths().right_shift, x, count);
}

Tensor isclose(const Operand& a, const Operand& b, const AllcloseOptions& options) {
  if (is_tracing()) {
    const auto call = [options](const Operand& p, const Operand& q, const Operand&) {
      return isclose(p, q, options);
    };
    return trace_op(ElementwiseOp(call), {a, b});
  }
  const OpScope scope("isclose", {a, b});
  return closeness(a, b, options);
}

bool allclose(const Operand& a, const Operand& b, const AllcloseOptions& options) {
  const OpScope scope("allclose", {a, b});
  return is_all_true(closeness(a, b, options));
}

bool array_equal(const Tensor& a, const Tensor& b) {
  const OpScope scope("array_equal", {a, b});
  return a.shape() == b.shape() && is_all_true(a == b);
}

}  // namespace tapegrad
