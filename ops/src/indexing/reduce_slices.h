#pragma once

#include "ops/src/indexing/write_plan.h"

// put_along_axis with Mul, Mean, Amin or Amax on floats, which are combined where they lie. The
// general way, in put_reduce.h, first copies them into rows.
namespace tapegrad {

/// Amin and Amax have a kernel for an index of any shape, which serves if nothing is recorded.
bool has_extremes_kernel(const Tensor& x, const WritePlan& plan);
void write_extremes(const Tensor& x, const WritePlan& plan, const Tensor& values, CallSite site);

/// Undefined unless it is an unrecorded Mul whose partial products all stay in range.
Tensor try_multiply_slices(const Tensor& x, const WritePlan& plan, const Tensor& values);

bool can_reduce_slices(const Tensor& x, const WritePlan& plan);

Tensor reduce_slices(const Tensor& x, const WritePlan& plan, const Tensor& values);

}  // namespace tapegrad
