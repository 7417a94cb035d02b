#include <tapegrad/arrays.h>

#include <utility>

#include "autograd/src/tape/record.h"
#include "ops/src/arrays/kernels/join.h"
#include "ops/src/arrays/nodes.h"
#include "tensor/src/core/raw.h"

namespace tapegrad {
namespace {

DType common_dtype(const std::vector<Tensor>& tensors) {
  if (tensors.empty()) fail<ValueError>("got no tensors; it needs at least one");
  DType dtype = tensors[0].dtype();
  for (const Tensor& x : tensors) dtype = promote_types(dtype, x.dtype());
  return dtype;
}

Shape concatenated_shape(const std::vector<Tensor>& tensors, int64_t axis) {
  Shape shape = tensors[0].shape();
  int64_t total = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Shape& next = tensors[i].shape();
    if (next.ndim() == shape.ndim()) shape[axis] = next[axis];
    if (next != shape) {
      fail<ShapeError>("tensor ", i, " has shape ", next, " and tensor 0 has ", tensors[0].shape(),
                       "; they may differ only along axis ", axis);
    }
    if (__builtin_add_overflow(total, next[axis], &total)) {
      fail<ShapeError>("the sizes along axis ", axis, " overflow; join fewer tensors");
    }
  }
  shape[axis] = total;
  return shape;
}

}  // namespace

Tensor concat(const std::vector<Tensor>& tensors, int64_t axis) {
  const OpScope scope("concat", tensors);
  const DType dtype = common_dtype(tensors);
  if (tensors[0].ndim() == 0) fail<ShapeError>("0-d tensors have no axis to join along; use stack");
  axis = checked_axis(axis, tensors[0].shape());
  Tensor out = allocate(concatenated_shape(tensors, axis), dtype);
  kernels::join_columns(out, tensors, axis);
  if (auto* node = record_list<ConcatNode>(out, tensors, axis)) {
    node->starts.reserve(tensors.size());
    int64_t start = 0;
    for (const Tensor& x : tensors)
      node->starts.push_back(std::exchange(start, start + x.size(axis)));
  }
  return out;
}

Tensor stack(const std::vector<Tensor>& tensors, int64_t axis) {
  const OpScope scope("stack", tensors);
  const DType dtype = common_dtype(tensors);
  const Shape& shape = tensors[0].shape();
  const auto count = static_cast<int64_t>(tensors.size());
  axis = checked_axis(axis, shape, shape.ndim() + 1);
  for (int64_t i = 0; i < count; ++i) {
    if (tensors[i].shape() != shape) {
      fail<ShapeError>("tensor ", i, " has shape ", tensors[i].shape(), " and tensor 0 has ", shape,
                       "; all need the same shape");
    }
  }
  Tensor out = allocate(with_axis_inserted(shape, axis, count), dtype);
  kernels::join_columns(out, tensors, axis);
  record_list<StackNode>(out, tensors, axis);
  return out;
}

}  // namespace tapegrad
