#include "ops/src/indexing/put_reduce.h"

#include <tapegrad/views.h>

#include "autograd/src/views/view.h"
#include "ops/src/indexing/assign.h"
#include "ops/src/indexing/nodes.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

Tensor contiguous_in_compute_dtype(const Tensor& x) {
  return x.to(compute_dtype(x.dtype())).contiguous();
}

}  // namespace

RowsAlongAxis::RowsAlongAxis(const WritePlan& plan)
    : index_shape_(plan.selection->shape),
      axis_(plan.selection->picked_axes.empty() ? 0 : plan.selection->picked_axes[0]),
      reduction_{plan.reduce, plan.include_self, {}} {
  for (int64_t axis = 0; axis < index_shape_.ndim(); ++axis) order_.push_back(axis);
  std::swap(order_[axis_], order_[-1]);
  const Selection& selection = *plan.selection;
  const Tensor positions =
      alias(selection.positions, permuted({index_shape_, selection.position_strides, 0}, order_));
  reduction_.positions = positions.is_contiguous() ? positions : kernels::copy_of(positions);
}

Tensor RowsAlongAxis::view_of_destination(const Tensor& x) const {
  if (x.ndim() == 0) return reshape(x, {1});
  Shape reached = index_shape_;
  reached[axis_] = x.size(axis_);
  if (reached == x.shape() && axis_ == x.ndim() - 1) return x;
  return make_view(x, [&](const Layout& layout) {
    return permuted({reached, layout.strides, layout.offset}, order_);
  });
}

Tensor RowsAlongAxis::of_destination(const Tensor& x) const {
  return contiguous_in_compute_dtype(view_of_destination(x));
}

Tensor RowsAlongAxis::of_values(const Tensor& values) const {
  // Widened first, so that the gradient of a broadcast is summed before it is rounded.
  const Tensor wide = values.to(compute_dtype(values.dtype()));
  return transpose(broadcast_to(wide, index_shape_), order_).contiguous();
}

Tensor RowsAlongAxis::as_values(const Tensor& rows) const { return transpose(rows, order_); }

Tensor reduce_along_axis(const Tensor& x, const WritePlan& plan, const Tensor& values) {
  const RowsAlongAxis rows(plan);
  const kernels::RowReduction& reduction = rows.reduction();
  const Tensor x_rows = rows.of_destination(x);
  const Tensor value_rows = rows.of_values(values);
  Tensor reduced = kernels::reduce_rows(reduction, x_rows, value_rows);
  if (auto* node = record<ReduceRowsNode>(reduced, {x_rows, value_rows}, reduction)) {
    if (reduction.gradient_uses_x(node->tracks(1))) node->saved.x.save(x_rows);
    if (reduction.gradient_uses_values(node->tracks(1))) node->saved.values.save(value_rows);
  }
  if (is_same_tensor(x_rows, x)) return reduced;
  if (x.ndim() > 0 && x.numel() > 0 && reduced.numel() == x.numel()) {
    const Tensor whole = rows.as_values(reduced);
    return whole.dtype() == x.dtype() ? whole.clone() : whole.to(x.dtype());
  }
  Tensor out = x.clone();
  assign(rows.view_of_destination(out), nullptr, reduced, {});
  return out;
}

}  // namespace tapegrad
