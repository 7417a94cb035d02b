#include "ops/src/indexing/read.h"

#include <tapegrad/indexing_grad.h>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/upcalls.h"
#include "grad_ops/src/indexing/out_grad.h"
#include "ops/src/indexing/assign.h"
#include "ops/src/indexing/nodes.h"
#include "ops/src/indexing/select.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// The gradient of every read: `out_grad` added to zeros at the offsets read.
Tensor read_grad(const Shape& source, DType dtype, const Ref<Selection>& selection,
                 const Tensor& out_grad) {
  check_out_grad(out_grad, selection->shape, dtype);
  Tensor gradient = kernels::filled(source, 0, dtype);
  add_to(gradient, selection, out_grad, {});
  return gradient;
}

}  // namespace

void ReadNode::backward(BackwardStep& step) {
  if (step.gradient().is_zero()) return;
  step.send(0, {contiguous_layout(step.input_shape(0)), selection}, step.gradient().take());
}

Tensor index_select_grad(const Tensor& x, const Tensor& index, const Tensor& out_grad,
                         int64_t axis) {
  const OpScope scope("index_select_grad", {x, index, out_grad});
  return read_grad(x.shape(), x.dtype(), select_slices(x.shape(), index, axis), out_grad);
}

Tensor gather_grad(const Tensor& x, const Tensor& index, const Tensor& out_grad, int64_t axis) {
  const OpScope scope("gather_grad", {x, index, out_grad});
  return read_grad(x.shape(), x.dtype(), select_listed_slices(x.shape(), index, axis), out_grad);
}

Tensor gather_nd_grad(const Tensor& x, const Tensor& index, const Tensor& out_grad) {
  const OpScope scope("gather_nd_grad", {x, index, out_grad});
  return read_grad(x.shape(), x.dtype(), select_by_coordinates(x.shape(), index), out_grad);
}

Tensor take_along_axis_grad(const Tensor& x, const Tensor& index, const Tensor& out_grad,
                            int64_t axis, const TakeAlongAxisOptions& options) {
  const OpScope scope("take_along_axis_grad", {x, index, out_grad});
  return read_grad(x.shape(), x.dtype(), select_to_take_along_axis(x.shape(), index, axis, options),
                   out_grad);
}

Tensor take_grad(const Tensor& x, const Tensor& index, const Tensor& out_grad,
                 const TakeOptions& options) {
  const OpScope scope("take_grad", {x, index, out_grad});
  return read_grad(x.shape(), x.dtype(), select_flat(x.shape(), index, options.mode), out_grad);
}

Tensor index_sample_grad(const Tensor& x, const Tensor& index, const Tensor& out_grad) {
  const OpScope scope("index_sample_grad", {x, index, out_grad});
  return read_grad(x.shape(), x.dtype(), select_samples(x.shape(), index), out_grad);
}

Tensor masked_select_grad(const Tensor& x, const Tensor& mask, const Tensor& out_grad) {
  const OpScope scope("masked_select_grad", {x, mask, out_grad});
  const Shape shape = broadcast_shapes(x.shape(), mask.shape());
  Tensor gradient = read_grad(shape, x.dtype(), select_masked(shape, mask), out_grad);
  return shape == x.shape() ? gradient : upcalls::sum_to(gradient, x.shape());
}

Tensor embedding_grad(const Tensor& index, const Tensor& table, const Tensor& out_grad,
                      const EmbeddingOptions& options) {
  const OpScope scope("embedding_grad", {index, table, out_grad});
  const EmbeddingRows rows = select_embedding_rows(table.shape(), index, options);
  if (!rows.padding) return read_grad(table.shape(), table.dtype(), rows.in_table, out_grad);
  check_out_grad(out_grad, rows.in_table->shape, table.dtype());
  const Tensor unpadded = out_grad.clone();
  assign(unpadded, rows.padding, 0, {});
  return read_grad(table.shape(), table.dtype(), rows.in_table, unpadded);
}

}  // namespace tapegrad
