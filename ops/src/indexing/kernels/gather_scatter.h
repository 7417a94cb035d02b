#pragma once

#include <tapegrad/tensor.h>

#include "ops/src/indexing/kernels/index_digits.h"
#include "tensor/src/indexing/offsets.h"

// `offsets` are into x's storage. `values` has x's dtype, broadcasts to the offsets' shape and does
// not overlap x.
namespace tapegrad::kernels {

/// A new tensor of the elements at `offsets`.
Tensor gather(const Tensor& x, const Offsets& offsets);

/// The same where `offsets.positions` is a user's contiguous index, of the offsets' shape and not
/// yet checked. Undefined if it has a position outside the range.
Tensor try_gather(const Tensor& x, const Offsets& offsets, const IndexRange& range);

/// Overwrites; the last duplicate wins.
void scatter(const Tensor& x, const Offsets& offsets, const Tensor& values);

/// Adds, with the same bits at any thread count. May throw only before it has written, and not at
/// all if the offsets are distinct. 16-bit floats are summed in Float32 and rounded once; a Float32
/// x also takes 16-bit values.
void scatter_add(const Tensor& x, const Offsets& offsets, const Tensor& values);

/// A `scatter_add` that never allocates, and so never throws. It takes values of any dtype,
/// and rounds after each addition.
void add_in_order(const Tensor& x, const Offsets& offsets, const Tensor& values);

}  // namespace tapegrad::kernels
