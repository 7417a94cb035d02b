#include <tapegrad/indexing.h>
#include <tapegrad/sorting.h>

#include "autograd/src/tape/record.h"
#include "autograd/src/views/view.h"
#include "ops/src/sorting/kernels/argsort.h"
#include "tensor/src/loops/copy.h"

// The values are read by take_along_axis, which supplies the gradient.
namespace tapegrad {
namespace {

/// A 0-d tensor is sorted as if it had shape [1].
int64_t length_along(const Tensor& x, int64_t axis) {
  axis = checked_axis(axis, x.shape(), x.ndim() == 0 ? 1 : x.ndim());
  return x.ndim() == 0 ? 1 : x.size(axis);
}

Tensor first_positions(const Tensor& x, int64_t axis, int64_t count, bool descending) {
  if (x.ndim() == 0) return kernels::filled(count == 1 ? Shape() : Shape{0}, 0, DType::Int64);
  return kernels::first_in_order(x, checked_axis(axis, x.shape()), count, descending);
}

Tensor values_at(const Tensor& x, const Tensor& positions, int64_t axis) {
  if (positions.ndim() == 0) return x.clone();
  return take_along_axis(x.ndim() == 0 ? reshape_or_copy(x, {1}) : x, positions, axis,
                         {.broadcast = false});
}

}  // namespace

Tensor argsort(const Tensor& x, int64_t axis, const SortOptions& options) {
  const OpScope scope("argsort", {x});
  return first_positions(x, axis, length_along(x, axis), options.descending);
}

Tensor sort(const Tensor& x, int64_t axis, const SortOptions& options) {
  const OpScope scope("sort", {x});
  return values_at(x, argsort(x, axis, options), axis);
}

TopkResult topk(const Tensor& x, int64_t k, int64_t axis, const TopkOptions& options) {
  const OpScope scope("topk", {x});
  const int64_t length = length_along(x, axis);
  if (k < 0 || k > length) {
    fail<ShapeError>("k is ", k, ", outside [0, ", length, "] for axis ", axis, " of shape ",
                     x.shape());
  }
  const Tensor indices = first_positions(x, axis, k, options.largest);
  return {values_at(x, indices, axis), indices};
}

}  // namespace tapegrad
