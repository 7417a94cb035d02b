#include <tapegrad/linalg.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include "ops/src/common/float_arrays.h"
#include "ops/src/common/operands.h"
#include "ops/src/linalg/kernels/matmul.h"
#include "ops/src/linalg/nodes.h"

namespace tapegrad {
namespace {

void check_matmul_shapes(const Shape& a, const Shape& b) {
  if (a.empty() || b.empty()) {
    fail<ShapeError>("got shapes ", a, " and ", b, "; each needs an axis, so scale with * instead");
  }
  const int64_t depth = b[b.ndim() == 1 ? 0 : b.ndim() - 2];
  if (a.end()[-1] != depth) {
    fail<ShapeError>("got shapes ", a, " and ", b, "; the inner sizes, ", a[-1], " and ", depth,
                     ", must be equal");
  }
  if (a.ndim() > 2 && b.ndim() > 2 &&
      !try_broadcast_shapes(subshape(a, 0, a.ndim() - 2), subshape(b, 0, b.ndim() - 2))) {
    fail<ShapeError>("got shapes ", a, " and ", b, "; the axes before the last two must broadcast");
  }
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  const OpScope scope("matmul", {a, b});
  check_matmul_shapes(a.shape(), b.shape());
  if (a.dtype() != b.dtype()) {
    const DType dtype = promoted_dtype({a, b});
    return matmul(to_compute_dtype(a, dtype), to_compute_dtype(b, dtype)).to(dtype);
  }
  Tensor out = kernels::matmul({a}, {b});
  if (auto* node = record<MatmulNode>(out, {a, b})) node->save_factors(a, b);
  return out;
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const OpScope scope("linear", {x, weight, if_defined(bias)});
  if (x.ndim() == 0 || weight.ndim() != 2 || x.shape().end()[-1] != weight.size(1)) {
    fail<ShapeError>("got x of shape ", x.shape(), " and weight of shape ", weight.shape(),
                     "; it needs [..., in] and [out, in]");
  }
  check_shape_if_defined("bias", bias, {weight.size(0)});
  const DType dtype = x.dtype();
  if (weight.dtype() != dtype || (bias.defined() && bias.dtype() != dtype)) {
    const DType common = promoted_dtype({x, weight, if_defined(bias)});
    return linear(to_compute_dtype(x, common), to_compute_dtype(weight, common),
                  to_compute_dtype(bias, common))
        .to(common);
  }
  if (bias.defined() && !is_differentiable(dtype)) return linear(x, weight) + bias;
  Tensor out =
      kernels::matmul({x}, {weight, true},
                      bias.defined() ? kernels::as_contiguous(bias, compute_dtype(dtype)) : bias);
  if (auto* node = record<LinearNode>(out, {x, weight, if_defined(bias)})) {
    node->save_factors(x, weight);
  }
  return out;
}

Tensor outer(const Tensor& a, const Tensor& b) {
  const OpScope scope("outer", {a, b});
  const Tensor column = reshape(a, {a.numel(), 1});
  const Tensor row = reshape(b, {1, b.numel()});
  if (a.dtype() != b.dtype()) return column * row;
  // The gradients of a matrix product need no temporary of the result's size.
  Tensor out = column.detach() * row.detach();
  if (auto* node = record<MatmulNode>(out, {column, row})) node->save_factors(column, row);
  return out;
}

}  // namespace tapegrad
