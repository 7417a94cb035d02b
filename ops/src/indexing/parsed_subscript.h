#pragma once

#include <tapegrad/tensor.h>

#include <span>
#include <vector>

#include "tensor/src/indexing/selection.h"

namespace tapegrad {

/// A subscript in NumPy's sense, as two steps: a view made by its integers, slices and new axes,
/// then a selection from that view made by its arrays, masks and bools.
class ParsedSubscript {
 public:
  /// Throws IndexError for a fault in anything but the arrays. Refers to both arguments.
  ParsedSubscript(const Shape& source, std::span<const Index> items);

  bool has_arrays() const { return has_arrays_; }

  /// False if the view is the source itself.
  bool changes_layout() const { return changes_layout_; }

  /// The view, given the layout of the source. The axes that arrays pick from stay whole.
  Layout view(const Layout& source) const;

  /// What the arrays pick from a view of this shape; null without arrays.
  Ref<Selection> selection(const Shape& view) const;

 private:
  int64_t axes_taken_by(const Index& item) const;

  const Shape& source_;
  std::span<const Index> items_;
  int64_t ellipsis_axes_ = 0;
  bool has_arrays_ = false;
  bool changes_layout_ = false;
};

/// index_put: arrays and masks for the leading axes, with a named op's errors.
Ref<Selection> select_leading_axes(const Shape& source, const std::vector<Tensor>& indices);

}  // namespace tapegrad
