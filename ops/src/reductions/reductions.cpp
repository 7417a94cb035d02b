#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <algorithm>

#include "autograd/src/upcalls.h"
#include "ops/src/common/float_arrays.h"
#include "ops/src/common/operands.h"
#include "ops/src/common/scaling.h"
#include "ops/src/fuse/loop_recorder.h"
#include "ops/src/reductions/kernels/reduce.h"
#include "ops/src/reductions/kernels/slices.h"
#include "ops/src/reductions/nodes.h"
#include "tensor/src/loops/magnitudes.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {
namespace {

using kernels::ReduceOp;

Tensor divided_sum(const Tensor& x, AxisSet axes, const Shape& shape, double divisor) {
  Tensor out = allocate(shape, float_if_integral(x.dtype()));
  kernels::divided_sum(out, x, axes, divisor);
  record<SumNode>(out, {x}, axes, divisor);
  return out;
}

Tensor reduction_of(const Tensor& x, AxisSet axes, bool keepdim, DType dtype, ReduceOp how) {
  Tensor out = allocate(reduced_shape(x.shape(), axes, keepdim), dtype);
  kernels::reduce_axes(out, x, axes, how);
  return out;
}

/// Mends a product that left the range on the way. The last resort is to multiply a few factors at
/// a time, with their exponents kept apart.
void multiply_carefully(const Tensor& out, const Tensor& x, AxisSet axes) {
  constexpr int64_t kFew = 256;
  const Tensor wide = allocate(out.shape(), promote_types(out.dtype(), DType::Float64));
  if (wide.dtype() != out.dtype() && kernels::reduce_axes(wide, x, axes, ReduceOp::Product)) {
    return kernels::copy(out, wide);
  }
  const Unrecorded unrecorded;
  Tensor rows =
      reshape(transpose(widest(x), kernels::reduced_axes_last(x.ndim(), axes)), {out.numel(), -1});
  Tensor total = kernels::filled({out.numel(), 1}, 0, DType::Float64);
  while (rows.size(1) > 1) {
    const Tensor exponents = exponents_of(rows);
    total = total + sum(exponents, 1, true);
    const int64_t length = std::min(rows.size(1), kFew);
    const int64_t groups = ceil_div(rows.size(1), length);
    const Tensor padded = kernels::filled({out.numel(), groups * length}, 1, rows.dtype());
    kernels::copy(padded[{Slice(), Slice(0, rows.size(1))}], times_power_of_two(rows, -exponents));
    const Tensor factors = reshape(padded, {out.numel(), groups, length});
    rows =
        reduction_of(factors, AxisSet(2, factors.shape()), false, rows.dtype(), ReduceOp::Product);
  }
  kernels::copy(out, reshape(times_power_of_two(rows, total), out.shape()));
}

AxisSet checked_for_extreme(const Tensor& x, const Axes& axes) {
  checked_real(x.dtype());
  const AxisSet reduced(axes, x.shape());
  for (int64_t axis = 0; axis < x.ndim(); ++axis) {
    if (reduced.contains(axis) && x.size(axis) == 0) {
      fail<ShapeError>("axis ", axis, " of shape ", x.shape(),
                       " is empty; it needs at least one element to choose from");
    }
  }
  return reduced;
}

Tensor extreme(const char* op, ReduceOp how, const Tensor& x, const Axes& axes, bool keepdim) {
  const OpScope scope(op, {x});
  const AxisSet reduced = checked_for_extreme(x, axes);
  Tensor out = reduction_of(x, reduced, keepdim, x.dtype(), how);
  if (auto* node = record<MinMaxNode>(out, {x}, reduced)) {
    node->saved.x.save(x);
    node->saved.result.save_result(out);
  }
  return out;
}

Tensor position_of_extreme(const char* op, ReduceOp how, const Tensor& x, const Axes& axes,
                           bool keepdim) {
  const OpScope scope(op, {x});
  const AxisSet reduced = checked_for_extreme(x, axes);
  Tensor out = allocate(reduced_shape(x.shape(), reduced, keepdim), DType::Int64);
  kernels::find_extreme(out, x, reduced, how == ReduceOp::Max);
  return out;
}

}  // namespace

Shape reduced_shape(const Shape& shape, AxisSet axes, bool keepdim) {
  Shape result;
  for (int64_t axis = 0; axis < shape.ndim(); ++axis) {
    if (!axes.contains(axis)) {
      result.push_back(shape[axis]);
    } else if (keepdim) {
      result.push_back(1);
    }
  }
  return result;
}

std::vector<int64_t> listed_axes(AxisSet axes, int64_t rank) {
  std::vector<int64_t> list;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (axes.contains(axis)) list.push_back(axis);
  }
  return list;
}

AxesTogether with_axes_together(const Tensor& x, AxisSet axes) {
  if (const auto range = kernels::range_of(axes, x.ndim())) return {x, range->first, range->last};
  return {transpose(x, kernels::reduced_axes_last(x.ndim(), axes)),
          x.ndim() - std::ssize(listed_axes(axes, x.ndim())), x.ndim()};
}

void save_overwritable(SavedTensor& saved, const Tensor& x) {
  saved.save(is_half(x.dtype()) ? x : kernels::copy_of(x), edge_of(x));
}

Tensor divided_total(const Tensor& x, double divisor) {
  return divided_sum(x, AxisSet(Axes::all(), x.shape()), {}, divisor);
}

Tensor upcalls::sum_to(const Tensor& x, const Shape& shape) {
  // A fused backward leaves every sum to its end.
  if (is_lowering()) return alias(x, contiguous_layout(shape));
  const OpScope scope("sum", {x});
  if (!broadcasts_to(shape, x.shape())) {
    fail<ShapeError>("cannot sum shape ", x.shape(), " to ", shape, ", which must broadcast to it");
  }
  const int64_t added = x.ndim() - shape.ndim();
  AxisSet axes;
  for (int64_t axis = 0; axis < x.ndim(); ++axis) {
    if (axis < added || shape[axis - added] != x.size(axis)) axes.insert(axis);
  }
  return divided_sum(x, axes, shape, 1);
}

Tensor sum(const Tensor& x, const Axes& axes, bool keepdim) {
  const OpScope scope("sum", {x});
  const AxisSet reduced(axes, x.shape());
  if (!is_differentiable(x.dtype()))
    return reduction_of(x, reduced, keepdim, DType::Int64, ReduceOp::Sum);
  return divided_sum(x, reduced, reduced_shape(x.shape(), reduced, keepdim), 1);
}

Tensor mean(const Tensor& x, const Axes& axes, bool keepdim) {
  const OpScope scope("mean", {x});
  const AxisSet reduced(axes, x.shape());
  double count = 1;
  for (int64_t axis = 0; axis < x.ndim(); ++axis) {
    if (reduced.contains(axis)) count *= static_cast<double>(x.size(axis));
  }
  return divided_sum(x, reduced, reduced_shape(x.shape(), reduced, keepdim), count);
}

Tensor prod(const Tensor& x, const Axes& axes, bool keepdim) {
  const OpScope scope("prod", {x});
  const AxisSet reduced(axes, x.shape());
  const DType dtype = is_differentiable(x.dtype()) ? x.dtype() : DType::Int64;
  Tensor out = allocate(reduced_shape(x.shape(), reduced, keepdim), dtype);
  if (!kernels::reduce_axes(out, x, reduced, ReduceOp::Product))
    multiply_carefully(out, x, reduced);
  if (auto* node = record<ProdNode>(out, {x}, reduced)) node->saved.x.save(x);
  return out;
}

Tensor max(const Tensor& x, const Axes& axes, bool keepdim) {
  return extreme("max", ReduceOp::Max, x, axes, keepdim);
}

Tensor min(const Tensor& x, const Axes& axes, bool keepdim) {
  return extreme("min", ReduceOp::Min, x, axes, keepdim);
}

Tensor argmax(const Tensor& x, const Axes& axes, bool keepdim) {
  return position_of_extreme("argmax", ReduceOp::Max, x, axes, keepdim);
}

Tensor argmin(const Tensor& x, const Axes& axes, bool keepdim) {
  return position_of_extreme("argmin", ReduceOp::Min, x, axes, keepdim);
}

Tensor all(const Tensor& x, const Axes& axes, bool keepdim) {
  const OpScope scope("all", {x});
  return reduction_of(x, AxisSet(axes, x.shape()), keepdim, DType::Bool, ReduceOp::Min);
}

Tensor any(const Tensor& x, const Axes& axes, bool keepdim) {
  const OpScope scope("any", {x});
  return reduction_of(x, AxisSet(axes, x.shape()), keepdim, DType::Bool, ReduceOp::Max);
}

Tensor count_nonzero(const Tensor& x, const Axes& axes, bool keepdim) {
  const OpScope scope("count_nonzero", {x});
  if (is_complex(x.dtype())) return sum(x != 0, axes, keepdim);
  const AxisSet reduced(axes, x.shape());
  // Floats are counted in their own lanes, as long as those hold every count exactly.
  const bool are_few = x.numel() >> 24 < reduced_shape(x.shape(), reduced, true).numel();
  const DType of_floats = are_few ? compute_dtype(x.dtype()) : DType::Float64;
  const DType dtype = is_floating(x.dtype()) ? of_floats : DType::Int64;
  return reduction_of(x, reduced, keepdim, dtype, ReduceOp::Count).to(DType::Int64);
}

}  // namespace tapegrad
