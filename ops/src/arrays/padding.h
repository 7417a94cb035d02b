// Internal interface, open to grad_ops/src/arrays/.
#pragma once

#include <tapegrad/arrays.h>

#include "tensor/src/core/layout.h"
#include "tensor/src/memory/allocator.h"

namespace tapegrad {

/// A stretch of padding along one axis, which copies elements that are already in the result.
struct Border {
  int64_t axis;
  int64_t length;
  int64_t first;
  int64_t first_source;
  /// -1, 0 or 1.
  int64_t source_step;
};

/// Where an input of shape `sizes` lies in its padded result, and how the rest is filled.
struct Padding {
  Shape starts;
  Shape sizes;
  PadMode mode;

  /// The part of the result's layout that holds the input.
  Layout interior(const Layout& whole) const { return filled_before(whole, sizes.ndim()); }
  Layout place_of(const Border& border, const Layout& whole) const;
  /// With a step of 0 it has the one element along the axis, which broadcasts.
  Layout source_of(const Border& border, const Layout& whole) const;

  /// In the order of filling, from the last axis to the first.
  PoolVector<Border> borders(const Shape& padded) const;

 private:
  /// Without the padding of the first `axes` axes.
  Layout filled_before(Layout whole, int64_t axes) const;
};

}  // namespace tapegrad
