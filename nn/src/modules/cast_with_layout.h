#pragma once

#include <tapegrad/tensor.h>

// Note [Changing a parameter's dtype]
// A module's code may hold a parameter by any handle, not only by the reference that registration
// gave. So a parameter changes dtype by `swap_contents` with a cast copy, which all handles see.
namespace tapegrad {

/// A new tensor with the layout of `original`, holding `values` as `dtype`. The copy is recorded.
Tensor cast_with_layout(const Tensor& original, const Tensor& values, DType dtype);

}  // namespace tapegrad
