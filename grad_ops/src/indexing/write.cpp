#include <tapegrad/indexing_grad.h>
#include <tapegrad/maths.h>

#include "autograd/src/gradients/gradient.h"
#include "autograd/src/upcalls.h"
#include "grad_ops/src/indexing/assign.h"
#include "grad_ops/src/indexing/out_grad.h"
#include "grad_ops/src/indexing/put_reduce.h"
#include "ops/src/indexing/assign.h"
#include "ops/src/indexing/put_reduce.h"
#include "ops/src/indexing/read.h"
#include "ops/src/indexing/write_plan.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

Tensor summed_to(const Tensor& x, const Shape& shape) {
  return x.shape() == shape ? x : upcalls::sum_to(x, shape).to(x.dtype());
}

/// From a gradient for each element written to the gradient of the values as they were given.
Tensor values_grad_from(const Tensor& each, const Operand& values,
                        const std::optional<Layout>& part) {
  if (!values.is_tensor()) return {};
  const Tensor& given = values.tensor();
  const Layout used = part.value_or(contiguous_layout(given.shape()));
  Gradient gradient(given.shape(), given.dtype());
  gradient.add({used, nullptr}, summed_to(each, used.shape).to(given.dtype()));
  return gradient.take_owned();
}

/// Turns a copy of `out_grad` into x's gradient, and returns that of each element written.
Tensor split_reduced(const Tensor& x, const WritePlan& plan, const Operand& values,
                     const Tensor& out_grad, const Tensor& x_grad) {
  if (!is_differentiable(x.dtype())) {
    fail<DTypeError>("this reduction has no gradient in ", x.dtype(), "; use a floating dtype");
  }
  const RowsAlongAxis rows(plan);
  const WriteGrads grads = differentiate_rows(rows.reduction(), rows.of_destination(x),
                                              rows.of_values(plan.used_values(values, x.dtype())),
                                              rows.of_destination(out_grad));
  assign(rows.view_of_destination(x_grad), nullptr, grads.x_grad, {});
  return rows.as_values(grads.values_grad);
}

WriteGrads write_grad(const Tensor& x, const WritePlan& plan, const Operand& values,
                      const Tensor& out_grad) {
  check_out_grad(out_grad, x.shape(), x.dtype());
  const Tensor x_grad = out_grad.clone();
  Tensor each;
  if (plan.reduce == Reduce::Assign) {
    each = split_off_overwritten(x_grad, {contiguous_layout(x.shape()), plan.selection});
  } else if (plan.reduce == Reduce::Add) {
    each = read(out_grad, plan.selection);
    if (!plan.include_self) assign(x_grad, plan.selection, 0, {});
  } else {
    each = split_reduced(x, plan, values, out_grad, x_grad);
  }
  return {x_grad, values_grad_from(each, values, plan.values_part)};
}

}  // namespace

WriteGrads scatter_grad(const Tensor& x, const Tensor& index, const Tensor& updates,
                        const Tensor& out_grad, const ScatterOptions& options) {
  const OpScope scope("scatter_grad", {x, index, updates, out_grad});
  return write_grad(x, plan_scatter(x, index, updates, options), updates, out_grad);
}

WriteGrads scatter_nd_add_grad(const Tensor& x, const Tensor& index, const Tensor& updates,
                               const Tensor& out_grad) {
  const OpScope scope("scatter_nd_add_grad", {x, index, updates, out_grad});
  return write_grad(x, plan_scatter_nd_add(x.shape(), x.dtype(), index, updates), updates,
                    out_grad);
}

Tensor scatter_nd_grad(const Tensor& index, const Tensor& updates, const Tensor& out_grad,
                       const Shape& shape) {
  const OpScope scope("scatter_nd_grad", {index, updates, out_grad});
  check_out_grad(out_grad, shape, updates.dtype());
  return read(out_grad, plan_scatter_nd_add(shape, updates.dtype(), index, updates).selection);
}

WriteGrads index_add_grad(const Tensor& x, const Tensor& index, const Tensor& value,
                          const Tensor& out_grad, int64_t axis) {
  const OpScope scope("index_add_grad", {x, index, value, out_grad});
  return write_grad(x, plan_index_write(x, index, axis, value, Reduce::Add), value, out_grad);
}

WriteGrads index_copy_grad(const Tensor& x, const Tensor& index, const Tensor& value,
                           const Tensor& out_grad, int64_t axis) {
  const OpScope scope("index_copy_grad", {x, index, value, out_grad});
  return write_grad(x, plan_index_write(x, index, axis, value, Reduce::Assign), value, out_grad);
}

WriteGrads index_fill_grad(const Tensor& x, const Tensor& index, const Operand& value,
                           const Tensor& out_grad, int64_t axis) {
  const OpScope scope("index_fill_grad", {x, index, value, out_grad});
  return write_grad(x, plan_index_fill(x, index, axis, value), value, out_grad);
}

WriteGrads index_put_grad(const Tensor& x, const std::vector<Tensor>& indices, const Operand& value,
                          const Tensor& out_grad, const IndexPutOptions& options) {
  const OpScope scope("index_put_grad", {x, value, out_grad});
  return write_grad(x, plan_index_put(x, indices, value, options), value, out_grad);
}

WriteGrads masked_fill_grad(const Tensor& x, const Tensor& mask, const Operand& value,
                            const Tensor& out_grad) {
  const OpScope scope("masked_fill_grad", {x, mask, value, out_grad});
  const Shape shape = masked_fill_shape(x, mask, value);
  check_out_grad(out_grad, shape, x.dtype());
  const Tensor zero = kernels::filled({}, 0, x.dtype());
  const Layout used = contiguous_layout(fitted_values(value, shape, x.dtype()).shape());
  return {summed_to(where(mask, zero, out_grad), x.shape()),
          values_grad_from(where(mask, out_grad, zero), value, used)};
}

WriteGrads masked_scatter_grad(const Tensor& x, const Tensor& mask, const Tensor& values,
                               const Tensor& out_grad) {
  const OpScope scope("masked_scatter_grad", {x, mask, values, out_grad});
  return write_grad(x, plan_masked_scatter(x, mask, values), values, out_grad);
}

WriteGrads put_along_axis_grad(const Tensor& x, const Tensor& index, const Operand& values,
                               const Tensor& out_grad, int64_t axis,
                               const PutAlongAxisOptions& options) {
  const OpScope scope("put_along_axis_grad", {x, index, values, out_grad});
  return write_grad(x, plan_put_along_axis(x, index, values, axis, options), values, out_grad);
}

}  // namespace tapegrad
