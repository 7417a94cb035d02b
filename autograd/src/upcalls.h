// Internal interface, open to ops/, grad_ops/.
#pragma once

#include <tapegrad/tensor.h>

#include <span>

#include "autograd/src/tape/coupling.h"
#include "tensor/src/indexing/selection.h"

// Note [Upcalls]
// Includes point down the layers. These are all the functions that a layer declares and a higher
// one defines:
//   * tensor/ declares `release(History&)` and Tensor's autograd members, defined in autograd/;
//   * tensor/ declares `to`, `clone`, `contiguous`, the subscripts and the in-place operators,
//     defined in ops/;
//   * ops/ declares each node's rules and each element-wise rule, defined in grad_ops/;
//   * autograd/ declares the forward rules of views and custom ops, and the default rules, defined
//     in grad_ops/;
//   * autograd/ declares the functions below, defined in ops/ or, the last two, in grad_ops/.
namespace tapegrad::upcalls {

/// a + b, recorded like any op.
Tensor add(const Tensor& a, const Tensor& b);

/// Sums over the axes along which `shape` was broadcast to x's shape. Recorded like any op.
Tensor sum_to(const Tensor& x, const Shape& shape);

/// Adds `values` to the selected elements of x, or to all of them, as a recorded write.
void add_recorded(const Tensor& x, const Ref<Selection>& selection, const Tensor& values);

/// The elements at `offsets` in x's storage, and the reverse.
Tensor read_raw(const Tensor& x, const Offsets& offsets);
void assign_raw(const Tensor& x, const Offsets& offsets, const Tensor& values);

/// Adds `values` at `offsets` in x's storage. Allocates nothing if the offsets are distinct.
/// A Float32 x also takes 16-bit values.
void add_raw(const Tensor& x, const Offsets& offsets, const Tensor& values);

/// The sum of 16-bit tensors of one shape, rounded once. Undefined if no kernel suits them.
Tensor try_sum_halves(std::span<const Tensor> terms);

/// Adds to a sum that may yet be undefined. It may overwrite either one, if nothing else holds it.
void add_term(Tensor& sum, Tensor term);

/// An input's `gradient`, with zeros for the NaNs that no element of `incoming` but a zero reaches.
Tensor clear_unreached(const Tensor& gradient, const Tensor& incoming, const Coupling& coupling);

}  // namespace tapegrad::upcalls
