// Internal interface, open to grad_ops/src/indexing/.
#pragma once

#include <tapegrad/tensor.h>

#include "tensor/src/indexing/selection.h"

// The two primitives behind every indexed write. `selection` picks elements of x; null means all.
// `values` broadcasts to those, is cast to x's dtype, and may share memory with x.
namespace tapegrad {

/// Overwrites. The last duplicate wins.
void assign(const Tensor& x, const Ref<Selection>& selection, const Operand& values, CallSite site);

/// Adds, duplicates included.
void add_to(const Tensor& x, const Ref<Selection>& selection, const Operand& values, CallSite site);

}  // namespace tapegrad
