#include "ops/src/indexing/reduce_slices.h"

#include <tapegrad/maths.h>

#include <algorithm>
#include <cmath>

#include "autograd/src/tape/record.h"
#include "ops/src/common/extremes.h"
#include "ops/src/indexing/kernels/extremes.h"
#include "ops/src/indexing/kernels/gather_scatter.h"
#include "ops/src/indexing/kernels/products.h"
#include "ops/src/indexing/nodes.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {
namespace {

/// Whether each position stands for a whole row of x, along its last axis.
bool picks_rows(const Tensor& x, const Selection& selection) {
  return selection.shape[-1] == x.size(-1) && selection.position_strides[-1] == 0;
}

/// The offsets in `x`, which is shaped like the destination or has one element for each row picked.
Offsets slices_in(const Tensor& x, const Selection& selection) {
  Offsets offsets = selection.offsets_in(layout_of(x));
  offsets.layout.shape[-1] = std::min(selection.shape[-1], x.size(-1));
  return offsets;
}

void set_slices(const Tensor& x, const Selection& selection, const Scalar& value) {
  kernels::scatter(x, slices_in(x, selection), kernels::filled({}, value, x.dtype()));
}

Tensor unaddressed(const Shape& shape, const Selection& selection) {
  Tensor mask = kernels::filled(shape, true, DType::Bool);
  set_slices(mask, selection, false);
  return mask;
}

/// For each element of the result, how many terms take part in it.
Tensor count_terms(const Tensor& x_takes_part, const Selection& selection,
                   const Tensor& values_take_part) {
  Tensor counts = kernels::copy_of(x_takes_part, DType::Int32);
  kernels::add_in_order(counts, slices_in(counts, selection), values_take_part);
  return counts;
}

Tensor slice_means(const Tensor& x, const WritePlan& plan, const Tensor& values) {
  const Selection& selection = *plan.selection;
  Shape column = x.shape();
  if (picks_rows(x, selection) && x.size(-1) > 0) column[-1] = 1;
  const Tensor x_takes_part = plan.include_self ? kernels::filled(column, true, DType::Bool)
                                                : unaddressed(column, selection);
  const Tensor counts = count_terms(x_takes_part, selection, kernels::filled({}, 1, DType::Int32));
  const auto sum_in = [&](DType dtype) {
    Tensor sums = kernels::copy_of(x, dtype);
    if (!plan.include_self) set_slices(sums, selection, 0);
    kernels::add_in_order(sums, slices_in(sums, selection), values);
    return sums;
  };
  // No sum of narrower floats overflows in Float64.
  Tensor sums = is_half(x.dtype()) ? sum_in(DType::Float32) : Tensor();
  if (!sums.defined() || !kernels::all_finite(sums)) sums = sum_in(DType::Float64);
  Tensor out = kernels::copy_of(sums / counts, x.dtype());
  if (auto* node =
          record<ReduceSlicesNode>(out, {x, values}, plan.selection, counts, plan.include_self)) {
    if (!plan.include_self) node->x_takes_part = x_takes_part;
  }
  return out;
}

/// Throws only before it has written.
void keep_extremes(const Tensor& x, const Offsets& offsets, const WritePlan& plan,
                   const Tensor& values) {
  if (!plan.include_self) {
    const double worst = plan.reduce == Reduce::Amax ? -HUGE_VAL : HUGE_VAL;
    kernels::scatter(x, offsets, kernels::filled({}, worst, x.dtype()));
  }
  kernels::put_extremes(x, offsets, values, plan.reduce);
}

Tensor slice_extremes(const Tensor& x, const WritePlan& plan, const Tensor& values) {
  const Selection& selection = *plan.selection;
  Tensor out = kernels::copy_of(x);
  const Offsets offsets = selection.offsets_in(layout_of(out));
  keep_extremes(out, offsets, plan, values);

  // A NaN can only be among the terms if the result is NaN.
  const auto ties = [](const Tensor& terms, const Tensor& extremes) {
    return logical_or(equal(terms, extremes), isnan(terms));
  };
  const Tensor x_ties = plan.include_self ? ties(x, out) : unaddressed(x.shape(), selection);
  const Tensor value_ties = ties(values, kernels::gather(out, offsets));
  auto* node =
      record<ReduceSlicesNode>(out, {x, values}, plan.selection,
                               count_terms(x_ties, selection, value_ties), plan.include_self);
  if (node == nullptr) return out;
  if (node->tracks(0)) node->x_takes_part = x_ties;
  if (node->tracks(1)) node->saved.values_take_part.save(value_ties);
  return out;
}

}  // namespace

bool has_extremes_kernel(const Tensor& x, const WritePlan& plan) {
  return is_extreme(plan.reduce) && is_floating(x.dtype());
}

void write_extremes(const Tensor& x, const WritePlan& plan, const Tensor& values, CallSite site) {
  const Tensor unshared = may_share_memory(values, x) ? kernels::copy_of(values) : values;
  const Offsets offsets = plan.selection->offsets_in(layout_of(x));
  write_in_place(x, plan.selection, nullptr, values, site,
                 [&] { keep_extremes(x, offsets, plan, unshared); });
}

bool can_reduce_slices(const Tensor& x, const WritePlan& plan) {
  const Selection& selection = *plan.selection;
  const bool has_kernel = plan.reduce == Reduce::Mean ? compute_dtype(x.dtype()) == DType::Float32
                                                      : has_extremes_kernel(x, plan);
  // Along the last axis the general way copies nothing, and takes fewer passes.
  return has_kernel && x.ndim() > 1 && selection.picked_axes[0] != x.ndim() - 1 &&
         selection.shape[selection.picked_axes[0]] < INT32_MAX;
}

Tensor try_multiply_slices(const Tensor& x, const WritePlan& plan, const Tensor& values) {
  if (plan.reduce != Reduce::Mul || !is_floating(x.dtype()) || is_recorded({x, values})) return {};
  const Tensor products = kernels::copy_of(x, compute_dtype(x.dtype()));
  const Offsets offsets = plan.selection->offsets_in(layout_of(products));
  if (!plan.include_self) {
    kernels::scatter(products, offsets, kernels::filled({}, 1, products.dtype()));
  }
  return kernels::try_put_products(products, offsets, values) ? products.to(x.dtype()) : Tensor();
}

Tensor reduce_slices(const Tensor& x, const WritePlan& plan, const Tensor& values) {
  return (plan.reduce == Reduce::Mean ? slice_means : slice_extremes)(x, plan, values);
}

}  // namespace tapegrad
