// Internal interface, open to ops/, grad_ops/.
#pragma once

#include <optional>

#include "tensor/src/core/tensor_impl.h"
#include "tensor/src/loops/function_ref.h"

namespace tapegrad {

/// Maps any layout of x's shape to the view's. Only a reshape may return nullopt.
using ViewTransform = FunctionRef<std::optional<Layout>(const Layout&)>;

/// A view that shares x's storage, version and history. Undefined if x's strides do not allow it.
/// Every view op is this and a transform: none needs a backward rule of its own.
Tensor make_view(const Tensor& x, ViewTransform transform);

/// The same, for a view that is only going to be written to: it gets no node until it needs one.
Tensor make_destination_view(const Tensor& x, ViewTransform transform);

/// The part of a contiguous gradient that a Region's layout names.
Tensor view_region(const Tensor& gradient, const Layout& layout);

/// A view with this shape if the strides allow one, else a copy.
Tensor reshape_or_copy(const Tensor& x, const Shape& shape);

}  // namespace tapegrad
