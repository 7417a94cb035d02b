#include <tapegrad/indexing.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/sorting.h>
#include <tapegrad/views.h>

#include <cmath>

#include "ops/src/common/float_arrays.h"
#include "ops/src/common/operands.h"
#include "ops/src/common/scaling.h"
#include "ops/src/indexing/nodes.h"
#include "ops/src/sorting/kernels/argsort.h"
#include "ops/src/sorting/kernels/groups.h"

namespace tapegrad {
namespace {

kernels::Groups equal_elements(const Tensor& x, bool equal_nan, bool in_full) {
  if (auto tallied = kernels::try_tally(x, in_full)) return *std::move(tallied);
  const auto [sorted, order] = kernels::first_in_order(x, 0, x.numel(), false, true);
  const Tensor before = sorted[Slice({}, -1)];
  Tensor differs = before != sorted[Slice(1, {})];
  // Only NaNs come after a NaN.
  if (equal_nan && kernels::has_nan(before)) differs = differs & ~isnan(before);
  return kernels::groups_in_order(order, differs, in_full);
}

kernels::Groups equal_slices(const Tensor& x, int64_t axis, bool equal_nan, bool in_full) {
  const Unrecorded unrecorded;
  if (x.ndim() == 1) return equal_elements(x, equal_nan, in_full);
  const int64_t width = with_axis_removed(x.shape(), axis).numel();
  Tensor rows = reshape(moveaxis(x, axis, 0), {x.size(axis), width});
  // Whichever part it is in, a NaN makes the whole number one.
  if (is_complex(x.dtype())) rows = where(isnan(rows), std::complex<double>(NAN, NAN), rows);
  auto [order, differs] = kernels::order_of_rows(rows);
  if (!equal_nan && kernels::has_nan(rows)) {
    differs = differs | index_select(any(isnan(rows), 1), order[Slice(1, {})]);
  }
  return kernels::groups_in_order(order, differs, in_full);
}

/// Unless `in_full`, the inverse indices and the counts are undefined.
UniqueAllResult find_unique(const Tensor& x, std::optional<int64_t> along, bool equal_nan,
                            bool in_full) {
  const int64_t axis = along ? checked_axis(*along, x.shape()) : 0;
  const Tensor slices = along ? x : flatten(x);
  auto [firsts, inverse, counts] = equal_slices(slices, axis, equal_nan, in_full);
  const Tensor values = index_select(slices, firsts, axis);
  if (is_recorded({slices})) node_of<ReadNode>(values).chosen_along = axis;
  if (in_full && !along) inverse = kernels::reshaped_alias(inverse, x.shape());
  return {values, firsts, inverse, counts};
}

}  // namespace

Tensor unique(const Tensor& x, const UniqueOptions& options) {
  const OpScope scope("unique", {x});
  return find_unique(x, options.axis, options.equal_nan, false).values;
}

UniqueAllResult unique_all(const Tensor& x, const UniqueAllOptions& options) {
  const OpScope scope("unique_all", {x});
  return find_unique(x, options.axis, options.equal_nan, true);
}

}  // namespace tapegrad
