#include "ops/src/indexing/read.h"

#include <tapegrad/indexing.h>
#include <tapegrad/views.h>

#include "ops/src/indexing/assign.h"
#include "ops/src/indexing/kernels/gather_scatter.h"
#include "ops/src/indexing/nodes.h"
#include "ops/src/indexing/positions.h"
#include "ops/src/indexing/select.h"
#include "tensor/src/diagnostics/warn.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {

Tensor read(const Tensor& x, Ref<Selection> selection) {
  if (!selection) return x.clone();
  const OpScope scope("getitem", {x});
  Tensor out = kernels::gather(x, selection->offsets_in(layout_of(x)));
  record<ReadNode>(out, {x}, std::move(selection));
  return out;
}

Tensor index_select(const Tensor& x, const Tensor& index, int64_t axis) {
  const OpScope scope("index_select", {x, index});
  return read(x, select_slices(x.shape(), index, axis));
}

Tensor gather(const Tensor& x, const Tensor& index, int64_t axis) {
  const OpScope scope("gather", {x, index});
  const bool is_a_label_for_each_row = x.ndim() == 2 && (axis == 1 || axis == -1) &&
                                       x.shape()[0] > 1 && index.shape() == Shape{x.shape()[0], 1};
  if (is_a_label_for_each_row) {
    warn(
        "an index of shape [N, 1] lists N whole columns, so the result is [N, N]. For one element "
        "of each row, as PyTorch's gather gives, use take_along_axis; for columns, a 1-D index");
  }
  return read(x, select_listed_slices(x.shape(), index, axis));
}

Tensor gather_nd(const Tensor& x, const Tensor& index) {
  const OpScope scope("gather_nd", {x, index});
  return read(x, select_by_coordinates(x.shape(), index));
}

Tensor take_along_axis(const Tensor& x, const Tensor& index, int64_t axis,
                       const TakeAlongAxisOptions& options) {
  const OpScope scope("take_along_axis", {x, index});
  return read(x, select_to_take_along_axis(x.shape(), index, axis, options));
}

Tensor take(const Tensor& x, const Tensor& index, const TakeOptions& options) {
  const OpScope scope("take", {x, index});
  return read(x, select_flat(x.shape(), index, options.mode));
}

Tensor index_sample(const Tensor& x, const Tensor& index) {
  const OpScope scope("index_sample", {x, index});
  return read(x, select_samples(x.shape(), index));
}

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  const OpScope scope("masked_select", {x, mask});
  const Shape shape = broadcast_shapes(x.shape(), mask.shape());
  return read(shape == x.shape() ? x : broadcast_to(x, shape), select_masked(shape, mask));
}

Tensor embedding(const Tensor& index, const Tensor& table, const EmbeddingOptions& options) {
  const OpScope scope("embedding", {index, table});
  EmbeddingRows rows = select_embedding_rows(table.shape(), index, options);
  Tensor out = read(table, std::move(rows.in_table));
  if (rows.padding) assign(out, rows.padding, 0, {});
  return out;
}

Tensor nonzero(const Tensor& x) {
  const OpScope scope("nonzero", {x});
  const Tensor positions = kernels::copy_of(
      true_positions(x.dtype() == DType::Bool ? x : kernels::copy_of(x, DType::Bool)),
      DType::Int64);
  const int64_t rank = x.ndim();
  Tensor out = allocate({positions.numel(), rank}, DType::Int64);
  const int64_t* sizes = x.shape().begin();
  const auto* flat = elements<int64_t>(positions);
  auto* coordinates = elements<int64_t>(out);
  split_work(positions.numel(), 3.0 * static_cast<double>(rank), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      int64_t rest = flat[i];
      for (int64_t axis = rank - 1; axis >= 0; rest /= sizes[axis--]) {
        coordinates[i * rank + axis] = rest % sizes[axis];
      }
    }
  });
  return out;
}

}  // namespace tapegrad
