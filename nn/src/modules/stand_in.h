#pragma once

#include <tapegrad/tensor.h>

// Note [Stand-ins]
// A module's code may hold a parameter by any handle, not only by the reference that registration
// gave. So a parameter changes dtype by `swap_contents` with a stand-in, which all handles see.
namespace tapegrad {

/// A new tensor with the layout of `original`, holding `values` as `dtype`. The copy is recorded.
Tensor make_stand_in(const Tensor& original, const Tensor& values, DType dtype);

}  // namespace tapegrad
