#pragma once

#include "ops/src/indexing/write_plan.h"

// put_along_axis with Mean, Amin or Amax where the index is broadcast along the last axis, as when
// a graph's nodes pool their messages. Whole rows are combined, where they lie.
namespace tapegrad {

bool can_reduce_slices(const Tensor& x, const WritePlan& plan);

Tensor reduce_slices(const Tensor& x, const WritePlan& plan, const Tensor& values);

}  // namespace tapegrad
