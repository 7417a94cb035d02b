#include <tapegrad/indexing.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include "autograd/src/views/write.h"
#include "ops/src/indexing/assign.h"
#include "ops/src/indexing/put_reduce.h"
#include "ops/src/indexing/read.h"
#include "ops/src/indexing/reduce_slices.h"
#include "ops/src/indexing/select.h"
#include "ops/src/indexing/write_plan.h"
#include "ops/src/maths/function_table.h"
#include "ops/src/maths/nodes.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// x, changed as planned, as a new tensor.
Tensor written_copy(const Tensor& x, const WritePlan& plan, const Operand& given) {
  const Tensor values = plan.used_values(given, x.dtype());
  const bool keeps_extremes = has_extremes_kernel(x, plan) && !is_recorded({x, values});
  if (plan.reduce != Reduce::Assign && plan.reduce != Reduce::Add && !keeps_extremes) {
    if (Tensor out = try_multiply_slices(x, plan, values); out.defined()) return out;
    return (can_reduce_slices(x, plan) ? reduce_slices : reduce_along_axis)(x, plan, values);
  }
  Tensor out = x.clone();
  if (keeps_extremes) {
    write_extremes(out, plan, values, {});
  } else if (plan.reduce == Reduce::Assign) {
    assign(out, plan.selection, values, {});
  } else {
    if (!plan.include_self) assign(out, plan.selection, 0, {});
    add_to(out, plan.selection, values, {});
  }
  return out;
}

/// Reduces into a copy, then writes the elements addressed back. So the write is one step, and
/// keeps the old values that its gradient needs. Where those elements are few, only they are
/// copied.
void reduce_in_place(const Tensor& x, const WritePlan& plan, const Tensor& values, CallSite site) {
  // Finding the distinct elements costs more than this many copies of one.
  constexpr int64_t kSparsestWholeCopy = 16;
  const bool recorded = check_write(x, {values});
  if (!recorded && has_extremes_kernel(x, plan)) return write_extremes(x, plan, values, site);
  if (x.numel() / kSparsestWholeCopy < plan.selection->shape.numel()) {
    const WritePlan whole{plan.selection, plan.reduce, plan.include_self};
    if (recorded) {
      const Tensor reduced = written_copy(x.clone(), whole, values.clone());
      return assign(x, plan.selection, read(reduced, plan.selection), site);
    }
    const Tensor reduced = written_copy(x, whole, values);
    return write_in_place(x, plan.selection, nullptr, values, site,
                          [&] { kernels::copy(x, reduced); });
  }
  const Tensor addressed = plan.selection->offsets_in(contiguous_layout(x.shape())).to_tensor();
  const Shape flat = {addressed.numel()};
  const Distinct touched = find_distinct(reshape(addressed, flat));
  const Ref<Selection> in_x = Selection::of_slices(x.shape(), 0, x.ndim(), touched.values);
  in_x->distinct = true;
  const WritePlan in_copy{Selection::of_slices(in_x->shape, 0, 1, touched.slots), plan.reduce,
                          plan.include_self};
  Tensor listed = reshape(broadcast_to(values, addressed.shape()), flat);
  if (may_share_memory(listed, x)) listed = listed.clone();
  assign(x, in_x, written_copy(read(x, in_x), in_copy, listed), site);
}

Tensor write_to(const Tensor& x, const WritePlan& plan, const Operand& given, CallSite site) {
  const Tensor values = plan.used_values(given, x.dtype());
  if (plan.reduce == Reduce::Assign) {
    assign(x, plan.selection, values, site);
  } else if (plan.reduce == Reduce::Add && plan.include_self) {
    add_to(x, plan.selection, values, site);
  } else {
    reduce_in_place(x, plan, values, site);
  }
  return x;
}

/// Lists no positions, where nothing needs them. False if it has done nothing.
bool try_fill_in_one_pass(const Tensor& x, const Tensor& mask, const Tensor& values,
                          CallSite site) {
  if (!broadcasts_to(mask.shape(), x.shape()) || check_write(x, {values}) ||
      is_watched_by_element(x) || may_share_memory(mask, x) || may_share_memory(values, x)) {
    return false;
  }
  // An empty write does not change the version.
  if (!any(mask).item<bool>()) return true;
  write_in_place(x, nullptr, nullptr, values, site, [&] {
    kernels::map(kernels::maths().where[x.dtype()], x, {mask, values, x});
  });
  return true;
}

std::vector<Tensor> put_arguments(const Tensor& x, std::vector<Tensor> indices,
                                  const Operand& value) {
  indices.insert(indices.begin(), x);
  if (value.is_tensor()) indices.push_back(value.tensor());
  return indices;
}

}  // namespace

Tensor scatter(const Tensor& x, const Tensor& index, const Tensor& updates,
               const ScatterOptions& options) {
  const OpScope scope("scatter", {x, index, updates});
  return written_copy(x, plan_scatter(x, index, updates, options), updates);
}

Tensor scatter_(const Tensor& x, const Tensor& index, const Tensor& updates,
                const ScatterOptions& options, CallSite site) {
  const OpScope scope("scatter_", {x, index, updates});
  return write_to(x, plan_scatter(x, index, updates, options), updates, site);
}

Tensor scatter_nd_add(const Tensor& x, const Tensor& index, const Tensor& updates) {
  const OpScope scope("scatter_nd_add", {x, index, updates});
  return written_copy(x, plan_scatter_nd_add(x.shape(), x.dtype(), index, updates), updates);
}

Tensor scatter_nd_add_(const Tensor& x, const Tensor& index, const Tensor& updates, CallSite site) {
  const OpScope scope("scatter_nd_add_", {x, index, updates});
  return write_to(x, plan_scatter_nd_add(x.shape(), x.dtype(), index, updates), updates, site);
}

Tensor scatter_nd(const Tensor& index, const Tensor& updates, const Shape& shape) {
  const OpScope scope("scatter_nd", {index, updates});
  const Tensor zeros = kernels::filled(shape, 0, updates.dtype());
  return write_to(zeros, plan_scatter_nd_add(shape, zeros.dtype(), index, updates), updates, {});
}

Tensor index_add(const Tensor& x, const Tensor& index, int64_t axis, const Tensor& value) {
  const OpScope scope("index_add", {x, index, value});
  return written_copy(x, plan_index_write(x, index, axis, value, Reduce::Add), value);
}

Tensor index_add_(const Tensor& x, const Tensor& index, int64_t axis, const Tensor& value,
                  CallSite site) {
  const OpScope scope("index_add_", {x, index, value});
  return write_to(x, plan_index_write(x, index, axis, value, Reduce::Add), value, site);
}

Tensor index_copy(const Tensor& x, const Tensor& index, int64_t axis, const Tensor& value) {
  const OpScope scope("index_copy", {x, index, value});
  return written_copy(x, plan_index_write(x, index, axis, value, Reduce::Assign), value);
}

Tensor index_copy_(const Tensor& x, const Tensor& index, int64_t axis, const Tensor& value,
                   CallSite site) {
  const OpScope scope("index_copy_", {x, index, value});
  return write_to(x, plan_index_write(x, index, axis, value, Reduce::Assign), value, site);
}

Tensor index_fill(const Tensor& x, const Tensor& index, int64_t axis, const Operand& value) {
  const OpScope scope("index_fill", {x, index, value});
  return written_copy(x, plan_index_fill(x, index, axis, value), value);
}

Tensor index_fill_(const Tensor& x, const Tensor& index, int64_t axis, const Operand& value,
                   CallSite site) {
  const OpScope scope("index_fill_", {x, index, value});
  return write_to(x, plan_index_fill(x, index, axis, value), value, site);
}

Tensor index_put(const Tensor& x, const std::vector<Tensor>& indices, const Operand& value,
                 const IndexPutOptions& options) {
  const OpScope scope("index_put", put_arguments(x, indices, value));
  return written_copy(x, plan_index_put(x, indices, value, options), value);
}

Tensor index_put_(const Tensor& x, const std::vector<Tensor>& indices, const Operand& value,
                  const IndexPutOptions& options, CallSite site) {
  const OpScope scope("index_put_", put_arguments(x, indices, value));
  return write_to(x, plan_index_put(x, indices, value, options), value, site);
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value) {
  const OpScope scope("masked_fill", {x, mask, value});
  Tensor out = where(mask, fitted_values(value, masked_fill_shape(x, mask, value), x.dtype()), x);
  if (out.requires_grad()) node_of<WhereNode>(out).is_indexing = true;
  return out;
}

Tensor masked_fill_(const Tensor& x, const Tensor& mask, const Operand& value, CallSite site) {
  const OpScope scope("masked_fill_", {x, mask, value});
  Tensor values = fitted_values(value, masked_fill_shape(x, mask, value), x.dtype());
  if (try_fill_in_one_pass(x, mask, values, site)) return x;
  const Ref<Selection> selection = select_masked(x.shape(), mask);
  if (values.numel() != 1) values = read(broadcast_to(values, x.shape()), selection);
  assign(x, selection, values, site);
  return x;
}

Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& values) {
  const OpScope scope("masked_scatter", {x, mask, values});
  return written_copy(x, plan_masked_scatter(x, mask, values), values);
}

Tensor masked_scatter_(const Tensor& x, const Tensor& mask, const Tensor& values, CallSite site) {
  const OpScope scope("masked_scatter_", {x, mask, values});
  return write_to(x, plan_masked_scatter(x, mask, values), values, site);
}

Tensor put_along_axis(const Tensor& x, const Tensor& index, const Operand& values, int64_t axis,
                      const PutAlongAxisOptions& options) {
  const OpScope scope("put_along_axis", {x, index, values});
  return written_copy(x, plan_put_along_axis(x, index, values, axis, options), values);
}

Tensor put_along_axis_(const Tensor& x, const Tensor& index, const Operand& values, int64_t axis,
                       const PutAlongAxisOptions& options, CallSite site) {
  const OpScope scope("put_along_axis_", {x, index, values});
  return write_to(x, plan_put_along_axis(x, index, values, axis, options), values, site);
}

}  // namespace tapegrad
