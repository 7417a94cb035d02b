#include <tapegrad/indexing.h>
#include <tapegrad/sorting.h>

#include "autograd/src/tape/record.h"
#include "autograd/src/views/view.h"
#include "ops/src/indexing/nodes.h"
#include "ops/src/sorting/kernels/argsort.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// A 0-d tensor is sorted as if it had shape [1].
int64_t length_along(const Tensor& x, int64_t axis) {
  axis = checked_axis(axis, x.shape(), x.ndim() == 0 ? 1 : x.ndim());
  return x.ndim() == 0 ? 1 : x.size(axis);
}

TopkResult first_sorted(const Tensor& x, int64_t axis, int64_t count, bool descending) {
  if (x.ndim() == 0 && count == 1) return {x.clone(), kernels::filled({}, 0, DType::Int64)};
  const Tensor rows = x.ndim() == 0 ? reshape_or_copy(x, {1}) : x;
  axis = checked_axis(axis, rows.shape());
  const bool recorded = is_recorded({rows});
  TopkResult first = kernels::first_in_order(rows, axis, count, descending, !recorded);
  if (!recorded) return first;
  // This supplies the gradient.
  first.values = take_along_axis(rows, first.indices, axis, {.broadcast = false});
  node_of<ReadNode>(first.values).chosen_along = axis;
  return first;
}

}  // namespace

Tensor argsort(const Tensor& x, int64_t axis, const SortOptions& options) {
  const OpScope scope("argsort", {x});
  const int64_t length = length_along(x, axis);
  if (x.ndim() == 0) return kernels::filled({}, 0, DType::Int64);
  return kernels::first_in_order(x, checked_axis(axis, x.shape()), length, options.descending,
                                 false)
      .indices;
}

Tensor sort(const Tensor& x, int64_t axis, const SortOptions& options) {
  const OpScope scope("sort", {x});
  return first_sorted(x, axis, length_along(x, axis), options.descending).values;
}

TopkResult topk(const Tensor& x, int64_t k, int64_t axis, const TopkOptions& options) {
  const OpScope scope("topk", {x});
  const int64_t length = length_along(x, axis);
  if (k < 0 || k > length) {
    fail<ShapeError>("k is ", k, ", outside [0, ", length, "] for axis ", axis, " of shape ",
                     x.shape());
  }
  return first_sorted(x, axis, k, options.largest);
}

}  // namespace tapegrad
