#include "ops/src/indexing/read.h"

#include <tapegrad/indexing.h>
#include <tapegrad/views.h>

#include <utility>

#include "ops/src/indexing/assign.h"
#include "ops/src/indexing/kernels/gather_scatter.h"
#include "ops/src/indexing/nodes.h"
#include "ops/src/indexing/positions.h"
#include "ops/src/indexing/select.h"
#include "tensor/src/diagnostics/warn.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {
namespace {

/// Whether a read needs no copy of its index, and has one that is long enough for that to matter.
bool suits_one_pass(const Tensor& x, const Tensor& index) {
  return index.numel() >= 1024 && index.is_contiguous() && x.numel() > 0 && !is_recorded({x}) &&
         (index.dtype() == DType::Int64 || index.dtype() == DType::Int32);
}

/// Picks along an axis of `source`, a layout in x, and checks the index as it goes. Undefined if
/// the shapes differ or an index is bad; the ordinary way then gives the result or the error.
Tensor try_read_in_one_pass(const Tensor& x, Layout source, const Tensor& index, int64_t axis,
                            bool allows_negative = true) {
  const int64_t rank = index.ndim();
  if (source.shape.ndim() != rank || axis < -rank || axis >= rank) return {};
  const int64_t extent = source.shape[axis];
  const int64_t scale = std::exchange(source.strides[axis], 0);
  source.shape[axis] = index.size(axis);
  if (source.shape != index.shape() || extent > INT32_MAX) return {};
  Offsets offsets(std::move(source));
  offsets.positions = index;
  offsets.position_strides = index.strides();
  offsets.scale = scale;
  const auto size = static_cast<uint64_t>(extent);
  return kernels::try_gather(x, offsets, {size, allows_negative ? size : 0, true});
}

/// The positions increase, so it divides only when one leaves the row of the one before.
template <class Position>
void list_coordinates(const Tensor& positions, const Shape& shape, int64_t* out) {
  const Position* flat = elements<Position>(positions);
  const int64_t* sizes = shape.begin();
  const int64_t last = shape.ndim() - 1;
  split_work(positions.numel(), static_cast<double>(last + 1), [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end;) {
      const int64_t* leader = out + i * (last + 1);
      Position rest = flat[i];
      for (int64_t axis = last; axis > 0; rest /= static_cast<Position>(sizes[axis--])) {
        out[i * (last + 1) + axis] = rest % static_cast<Position>(sizes[axis]);
      }
      out[i * (last + 1)] = rest;
      const int64_t row_start = flat[i] - leader[last];
      const int64_t row_end = row_start + sizes[last];
      for (++i; i < end && flat[i] < row_end; ++i) {
        int64_t* coordinates = out + i * (last + 1);
        coordinates[0] = rest;
        for (int64_t axis = 1; axis < last; ++axis) coordinates[axis] = leader[axis];
        coordinates[last] = flat[i] - row_start;
      }
    }
  });
}

}  // namespace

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
  if (suits_one_pass(x, index)) {
    if (Tensor out = try_read_in_one_pass(x, layout_of(x), index, axis); out.defined()) return out;
  }
  return read(x, select_to_take_along_axis(x.shape(), index, axis, options));
}

Tensor take(const Tensor& x, const Tensor& index, const TakeOptions& options) {
  const OpScope scope("take", {x, index});
  if (suits_one_pass(x, index) && options.mode == TakeMode::Raise && x.is_contiguous()) {
    // Every axis of the index but the last repeats the flattened x.
    Layout flat{index.shape(), filled_shape(index.ndim(), 0), layout_of(x).offset};
    flat.shape[-1] = x.numel();
    flat.strides[-1] = 1;
    if (Tensor out = try_read_in_one_pass(x, flat, index, -1); out.defined()) return out;
  }
  return read(x, select_flat(x.shape(), index, options.mode));
}

Tensor index_sample(const Tensor& x, const Tensor& index) {
  const OpScope scope("index_sample", {x, index});
  if (suits_one_pass(x, index) && x.ndim() == 2) {
    if (Tensor out = try_read_in_one_pass(x, layout_of(x), index, 1, false); out.defined())
      return out;
  }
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
  const Tensor positions =
      true_positions(x.dtype() == DType::Bool ? x : kernels::copy_of(x, DType::Bool));
  Tensor out = allocate({positions.numel(), x.ndim()}, DType::Int64);
  if (out.numel() == 0) return out;
  if (x.ndim() == 1) {
    kernels::copy(alias(out, layout_of(positions)), positions);
  } else if (positions.dtype() == DType::Int32) {
    list_coordinates<int32_t>(positions, x.shape(), elements<int64_t>(out));
  } else {
    list_coordinates<int64_t>(positions, x.shape(), elements<int64_t>(out));
  }
  return out;
}

}  // namespace tapegrad
