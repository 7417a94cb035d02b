#include "ops/src/indexing/write_plan.h"

#include <algorithm>

#include "autograd/src/views/region.h"
#include "autograd/src/views/view.h"
#include "ops/src/common/extremes.h"
#include "ops/src/indexing/parsed_subscript.h"
#include "ops/src/indexing/positions.h"
#include "ops/src/indexing/select.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

void check_dtype(const char* name, const Operand& values, DType dtype) {
  if (!values.is_tensor()) return check_fits(values.number(), dtype);
  if (values.tensor().dtype() != dtype) {
    fail<DTypeError>(name, " is ", values.tensor().dtype(), " and x is ", dtype,
                     "; convert one with to()");
  }
}

void check_exact(const char* name, const Tensor& values, const Shape& shape, DType dtype) {
  check_dtype(name, values, dtype);
  if (values.shape() != shape) {
    fail<ShapeError>(name, " has shape ", values.shape(), "; this index needs ", shape);
  }
}

/// `given` without leading axes of size one beyond the rank of `shape`. Throws unless that
/// broadcasts.
Shape fitted_shape(const Shape& given, const Shape& shape) {
  int64_t first = 0;
  while (given.ndim() - first > shape.ndim() && given[first] == 1) ++first;
  Shape fitted = subshape(given, first, given.ndim());
  if (!broadcasts_to(fitted, shape)) {
    fail<ShapeError>("a value of shape ", given, " does not broadcast to the shape written, ",
                     shape, "; counted from the end, each size must be the same or 1");
  }
  return fitted;
}

/// The corner of `values` that an index of `shape` uses without broadcasting.
Layout leading_corner(const Tensor& values, const Shape& shape) {
  Layout corner = contiguous_layout(values.ndim() == 0 ? Shape{1} : values.shape());
  if (corner.shape.ndim() != shape.ndim() ||
      !std::equal(shape.begin(), shape.end(), corner.shape.begin(), std::less_equal())) {
    fail<ShapeError>("values has shape ", values.shape(), " and index has shape ", shape,
                     "; without broadcast, values needs the same rank and at least those sizes");
  }
  corner.shape = shape;
  return corner;
}

}  // namespace

Tensor fitted_values(const Operand& values, const Shape& shape, DType dtype) {
  if (!values.is_tensor()) {
    check_fits(values.number(), dtype);
    return kernels::filled({}, values.number(), dtype);
  }
  const Tensor& given = values.tensor();
  if (given.shape() == shape) return given.to(dtype);
  const Shape fitted = fitted_shape(given.shape(), shape);
  return (fitted == given.shape() ? given : reshape_or_copy(given, fitted)).to(dtype);
}

Tensor WritePlan::used_values(const Operand& values, DType dtype) const {
  if (!values_part || is_whole(*values_part, values.tensor().shape())) {
    return fitted_values(values, selection->shape, dtype);
  }
  return view_region(values.tensor().contiguous(), *values_part);
}

WritePlan plan_scatter(const Tensor& x, const Tensor& index, const Tensor& updates,
                       const ScatterOptions& options) {
  WritePlan plan{select_listed_slices(x.shape(), index, 0),
                 options.overwrite ? Reduce::Assign : Reduce::Add, false};
  check_exact("updates", updates, plan.selection->shape, x.dtype());
  return plan;
}

WritePlan plan_scatter_nd_add(const Shape& shape, DType dtype, const Tensor& index,
                              const Tensor& updates) {
  WritePlan plan{select_by_coordinates(shape, index), Reduce::Add};
  check_exact("updates", updates, plan.selection->shape, dtype);
  return plan;
}

WritePlan plan_index_write(const Tensor& x, const Tensor& index, int64_t axis, const Tensor& value,
                           Reduce reduce) {
  WritePlan plan{select_slices(x.shape(), index, axis), reduce};
  check_exact("value", value, plan.selection->shape, x.dtype());
  return plan;
}

WritePlan plan_index_fill(const Tensor& x, const Tensor& index, int64_t axis,
                          const Operand& value) {
  WritePlan plan{select_slices(x.shape(), index, axis)};
  check_dtype("value", value, x.dtype());
  if (!value.is_tensor()) return plan;
  if (value.tensor().numel() != 1) {
    fail<ShapeError>("value has shape ", value.tensor().shape(),
                     "; it needs one element. To write slices, use index_copy");
  }
  plan.values_part = Layout();
  return plan;
}

WritePlan plan_index_put(const Tensor& x, const std::vector<Tensor>& indices, const Operand& value,
                         const IndexPutOptions& options) {
  WritePlan plan{select_leading_axes(x.shape(), indices),
                 options.accumulate ? Reduce::Add : Reduce::Assign};
  check_dtype("value", value, x.dtype());
  if (value.is_tensor()) {
    plan.values_part =
        contiguous_layout(fitted_shape(value.tensor().shape(), plan.selection->shape));
  }
  return plan;
}

WritePlan plan_masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& values) {
  WritePlan plan{select_masked(x.shape(), mask)};
  check_dtype("values", values, x.dtype());
  const int64_t count = plan.selection->shape[0];
  if (values.numel() < count) {
    fail<ShapeError>("values has ", values.numel(), " elements; the mask needs ", count,
                     " or more");
  }
  plan.values_part = contiguous_layout({count});
  return plan;
}

WritePlan plan_put_along_axis(const Tensor& x, const Tensor& index, const Operand& values,
                              int64_t axis, const PutAlongAxisOptions& options) {
  if (options.reduce < Reduce::Assign || options.reduce > Reduce::Amax) {
    fail<ValueError>("reduce is ", static_cast<int>(options.reduce), "; use one of Reduce's names");
  }
  check_reducible(x.dtype(), options.reduce);
  check_dtype("values", values, x.dtype());
  const OffAxis rule = options.broadcast ? OffAxis::BroadcastsToSource : OffAxis::NoLarger;
  WritePlan plan{select_along_axis(x.shape(), index, axis, rule), options.reduce,
                 options.include_self};
  if (!values.is_tensor()) return plan;
  const Tensor& given = values.tensor();
  const Shape& shape = plan.selection->shape;
  if (!options.broadcast) {
    plan.values_part = leading_corner(given, shape);
  } else if (!broadcasts_to(given.shape(), shape)) {
    fail<ShapeError>("values of shape ", given.shape(),
                     " does not broadcast to the index's shape, ", shape,
                     "; match it, or pass {.broadcast = false} to ignore a surplus");
  }
  return plan;
}

Shape masked_fill_shape(const Tensor& x, const Tensor& mask, const Operand& value) {
  check_mask_dtype(mask);
  check_dtype("value", value, x.dtype());
  Shape shape = broadcast_shapes(x.shape(), mask.shape());
  if (value.is_tensor()) fitted_shape(value.tensor().shape(), shape);
  return shape;
}

}  // namespace tapegrad
