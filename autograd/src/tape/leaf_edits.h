// Internal interface, open to nn/.
#pragma once

#include <tapegrad/tensor.h>

#include "autograd/src/gradients/gradient.h"

// What modules and optimizers do to a parameter that users may hold. Nothing here can fail, so it
// can be the last step of an all-or-nothing change.
namespace tapegrad {

/// Swaps the elements, dtype, history and gradient of two tensors, as every handle to them sees.
/// They have the same shape and strides, since a view finds its Region by its base's layout.
void swap_contents(const Tensor& a, const Tensor& b) noexcept;

/// `swap_contents`, but a leaf keeps its node, so that ops recorded earlier still reach it. Its
/// hooks and gradient, which are of the old dtype, go.
void convert_in_place(const Tensor& x, const Tensor& converted) noexcept;

/// Replaces the stored gradient that x has.
void replace_grad(const Tensor& x, Gradient gradient) noexcept;

}  // namespace tapegrad
