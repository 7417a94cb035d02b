#pragma once

#include <tapegrad/tensor.h>

// Note [Stand-ins]
// A module's code may hold a parameter by any handle, not only by the reference that registration
// gave. So a parameter changes dtype by trading contents with a stand-in, which all handles see.
// The stand-in has the same layout, because views find their region by their base's.
namespace tapegrad {

/// A new tensor with the layout of `original`, holding `values` as `dtype`. The copy is recorded.
Tensor make_stand_in(const Tensor& original, const Tensor& values, DType dtype);

/// Trades the elements, dtype, history and gradient of a tensor and its stand-in.
void trade_contents(const Tensor& original, const Tensor& stand_in) noexcept;

}  // namespace tapegrad
