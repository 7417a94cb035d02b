#include "grad_ops/src/indexing/assign.h"

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/views/view.h"
#include "grad_ops/src/indexing/kernels/take_and_clear.h"
#include "ops/src/indexing/assign.h"
#include "ops/src/indexing/nodes.h"
#include "ops/src/indexing/read.h"
#include "ops/src/indexing/select.h"

namespace tapegrad {
namespace {

/// True for each element of a selection that a later duplicate overwrites.
Tensor superseded(const Offsets& offsets) {
  const Distinct distinct = find_distinct(offsets.to_tensor());
  Tensor mask = allocate(offsets.layout.shape, DType::Bool);
  PoolVector<uint8_t> seen(static_cast<size_t>(distinct.values.numel()));
  for (int64_t i = mask.numel() - 1; i >= 0; --i) {
    const auto slot = static_cast<size_t>(elements<int64_t>(distinct.slots)[i]);
    elements<bool>(mask)[i] = std::exchange(seen[slot], 1) != 0;
  }
  return mask;
}

}  // namespace

Tensor split_off_overwritten(const Tensor& gradient, const Region& region) {
  const Offsets offsets = offsets_in(region.layout, region.selection.get());
  if (!is_recorded({gradient})) return kernels::take_and_clear(gradient, offsets);

  const Tensor written = view_region(gradient, region.layout);
  Tensor taken = read(written, region.selection);
  if (region.selection && !offsets.distinct) {
    assign(taken, select_masked(taken.shape(), superseded(offsets)), 0, {});
  }
  assign(written, region.selection, 0, {});
  return taken;
}

void AssignNode::backward(BackwardStep& step) {
  Gradient& gradient = step.gradient();
  if (gradient.is_zero()) return;
  if (!region.selection && is_whole(region.layout, gradient.shape())) {
    return step.send(kValues, gradient.take());
  }
  Tensor buffer = gradient.take_owned_unrounded();
  if (step.needs(kValues)) {
    step.send(kValues, split_off_overwritten(buffer, region));
  } else {
    assign(view_region(buffer, region.layout), region.selection, 0, {});
  }
  step.send(kBefore, std::move(buffer));
}

void AddToNode::backward(BackwardStep& step) {
  Gradient& gradient = step.gradient();
  if (step.needs(kValues) && !gradient.is_zero()) {
    const bool whole = is_whole(region.layout, gradient.shape());
    // A region needs a contiguous gradient. Keeping that copy saves the rules of earlier writes
    // from copying again.
    if (!whole && !gradient.unrounded().is_contiguous()) {
      gradient.add(gradient.take_owned_unrounded());
    }
    const Tensor written = view_region(gradient.unrounded(), region.layout);
    step.send(kValues, whole && !region.selection ? written : read(written, region.selection));
  }
  step.send(kBefore, std::move(gradient));
}

}  // namespace tapegrad
