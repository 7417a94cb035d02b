#pragma once

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/tape/record.h"
#include "ops/src/maths/elementwise.h"

namespace tapegrad {

/// Where a kernel puts a gradient of g's shape and dtype: over g itself, if nothing else holds it.
inline Tensor reuse_or_allocate(const Tensor& g) {
  return try_take_ownership(g) ? g : allocate(g.shape(), g.dtype());
}

/// Runs `kernel` on g and whatever else `inputs` lists, unrecorded. It may overwrite g.
inline Tensor compute_reusing_grad(const Tensor& g, const ElementKernel& kernel, Inputs inputs) {
  Tensor out = reuse_or_allocate(g);
  kernels::map(kernel[g.dtype()], out, inputs);
  return out;
}

}  // namespace tapegrad
