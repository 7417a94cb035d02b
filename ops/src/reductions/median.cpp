#include <tapegrad/indexing.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/sorting.h>
#include <tapegrad/views.h>

#include "ops/src/common/bands.h"
#include "ops/src/common/operands.h"
#include "ops/src/common/scaling.h"
#include "ops/src/indexing/nodes.h"
#include "ops/src/reductions/nodes.h"
#include "ops/src/sorting/kernels/middle.h"

namespace tapegrad {
namespace {

/// `kernels::middle_positions`, for complex numbers too.
Tensor positions_of_middle(const Tensor& x) {
  if (!is_complex(x.dtype())) return kernels::middle_positions(x);
  const Unrecorded unrecorded;
  const int64_t length = x.size(1);
  const Tensor order = argsort(x, 1);
  return where(any(isnan(x), 1, true), order[{Slice(), Slice(length - 1, length)}],
               order[{Slice(), Slice((length - 1) / 2, length / 2 + 1)}]);
}

}  // namespace

Tensor median(const Tensor& x, const Axes& axes, bool keepdim) {
  const OpScope scope("median", {x});
  if (x.numel() == 0) return mean(x, axes, keepdim);
  const AxisSet reduced(axes, x.shape());
  const auto [moved, first, last] = with_axes_together(x, reduced);
  const auto [outer, length, inner] = kernels::slices_of(moved.shape(), first, last);
  const Tensor slices = reshape(moved, {outer, length, inner});
  const Tensor middle = take_along_axis(slices, positions_of_middle(slices), 1);
  if (is_recorded({slices})) node_of<ReadNode>(middle).chosen_along = 1;
  const Tensor result = length % 2 == 1 ? middle.to(float_if_integral(x.dtype())) : mean(middle, 1);
  return as_result(reshape(result, reduced_shape(x.shape(), reduced, keepdim)));
}

}  // namespace tapegrad
