#pragma once

#include <tapegrad/tensor.h>

#include "tensor/src/indexing/offsets.h"

// `offsets` are into x's storage. `values` has x's dtype, broadcasts to the offsets' shape and does
// not overlap x.
namespace tapegrad::kernels {

/// A new tensor of the elements at `offsets`.
Tensor gather(const Tensor& x, const Offsets& offsets);

/// Overwrites; the last duplicate wins.
void scatter(const Tensor& x, const Offsets& offsets, const Tensor& values);

/// Adds, with the same bits at any thread count. May throw only before it has written, and not at
/// all if the offsets are distinct.
void scatter_add(const Tensor& x, const Offsets& offsets, const Tensor& values);

}  // namespace tapegrad::kernels
