#pragma once

#include "ops/src/indexing/write_plan.h"

// put_along_axis with Mean, Amin or Amax where the index is broadcast along the last axis, as when
// a graph's nodes pool their messages. Whole rows are combined, where they lie.
namespace tapegrad {

/// Amin and Amax have a kernel for an index of any shape, which serves if nothing is recorded.
bool has_extremes_kernel(const Tensor& x, const WritePlan& plan);
void write_extremes(const Tensor& x, const WritePlan& plan, const Tensor& values, CallSite site);

bool can_reduce_slices(const Tensor& x, const WritePlan& plan);

Tensor reduce_slices(const Tensor& x, const WritePlan& plan, const Tensor& values);

}  // namespace tapegrad
