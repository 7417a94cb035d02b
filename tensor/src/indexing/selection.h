// Internal interface, open to all higher layers.
#pragma once

#include <tapegrad/tensor.h>

#include "tensor/src/indexing/offsets.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/memory/ref.h"

namespace tapegrad {

// Note [Selections]
// Every indexing op lowers to a Selection: for each element of a result, one element of a source.
// Some of the source's axes are *picked* by a table of positions; each other axis is *walked* in
// step with one axis of the result. It is in terms of axes, not strides, so the same Selection
// serves the forward pass on a strided tensor and the backward pass on its gradient. The positions
// are a private, checked copy of the user's index: kernels need no bounds checks, and the user may
// refill the index at once. A Selection never changes once it is shared.
struct Selection : Pooled {
  static constexpr int64_t kNoAxis = -1;

  detail::RefCount refs;
  /// The shape of the result.
  Shape shape;
  /// For each axis of the result, the source axis that it walks, or kNoAxis.
  Shape walked_axes;
  /// The picked source axes. A position is a row-major offset among them.
  Shape picked_axes;
  /// Contiguous, Int32 or Int64.
  Tensor positions;
  /// For each axis of the result, its stride in `positions`.
  Strides position_strides;
  /// Known to select no element twice.
  bool distinct = false;

  /// The offsets of the selected elements in a source with this layout.
  Offsets offsets_in(const Layout& source) const;

  /// The same selection from each of `count` sources that are stacked along a new first axis.
  Ref<Selection> batched(int64_t count) const;

  /// Picks `count` axes of `source` from `first` on, and puts the axes of `positions` there.
  static Ref<Selection> of_slices(const Shape& source, int64_t first, int64_t count,
                                  Tensor positions);
};

inline void destroy(Selection* selection) noexcept { delete selection; }

/// The offsets of the elements of `source` that `selection` picks, or all of them if it is null.
inline Offsets offsets_in(const Layout& source, const Selection* selection) {
  return selection != nullptr ? selection->offsets_in(source) : Offsets(source);
}

/// The offset in `layout` of the element at a row-major position.
int64_t offset_at(const Layout& layout, int64_t position);

/// Int32 if that can hold positions below `extent`, which halves the kernels' index traffic.
constexpr DType position_dtype(int64_t extent) {
  return extent <= INT32_MAX ? DType::Int32 : DType::Int64;
}

/// The distinct values of an Int64 list and the inverse indices, as from an unsorted `unique`.
struct Distinct {
  /// Int64 [count], in order of first appearance.
  Tensor values;
  /// Int64, shaped like the list: each entry's index in `values`.
  Tensor slots;
};

/// Linear in the length of the contiguous `list`, whatever the range of its values.
Distinct find_distinct(const Tensor& list);

}  // namespace tapegrad
