#pragma once

#include <tapegrad/sorting.h>

// Both operands have one dtype: Int32, Int64, Float32, Float64 or Complex128. `sorted` has one
// axis, and the result is shaped like `values`.
namespace tapegrad::kernels {

/// How many of `sorted` come before each value, as Int64. On the right, equal ones do too.
Tensor places_in_sorted(const Tensor& sorted, const Tensor& values, SearchSide side);

/// The same for a `sorted` of any dtype and strides, of which it converts only what it looks at.
/// `order` is undefined, or has the contiguous Int64 positions of its elements.
Tensor places_by_probing(const Tensor& sorted, const Tensor& order, const Tensor& values,
                         SearchSide side);

/// Whether each value equals one of `sorted`, or if `invert` none.
Tensor is_in_sorted(const Tensor& sorted, const Tensor& values, bool invert);

}  // namespace tapegrad::kernels
