// Internal interface, open to ops/, grad_ops/.
#pragma once

#include "tensor/src/core/tensor_impl.h"
#include "tensor/src/indexing/selection.h"

namespace tapegrad {

// Note [Regions]
// A base's gradient is contiguous whatever the base's strides, and a Region names part of it. A
// view sends its gradient straight to its base as a Region, however deeply it is nested, so the
// cost is proportional to the view's size. Note [Observed views] has the exception.
//
// For a contiguous base, a view's Region is its layout. For any other, the view keeps a *route*:
// the same transforms applied to a contiguous layout. A reshape may be a view of the real strides
// but not of that layout; it then starts a new stage of the route, and the Region becomes a list of
// positions.
struct Region {
  Layout layout;
  /// Picks from `layout`; null means all of it.
  Ref<Selection> selection;

  const Shape& shape() const { return selection ? selection->shape : layout.shape; }
};

/// The selected elements of x, or all of them, as part of x's base.
Region region_in_base(const Tensor& x, Ref<Selection> selection);

/// Whether `layout` is a contiguous tensor of `shape`, whole and in order.
inline bool is_whole(const Layout& layout, const Shape& shape) {
  return layout.shape == shape && is_contiguous(layout);
}

}  // namespace tapegrad
