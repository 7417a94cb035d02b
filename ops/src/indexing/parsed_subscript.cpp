#include "ops/src/indexing/parsed_subscript.h"

#include <algorithm>

#include "ops/src/indexing/positions.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"

namespace tapegrad {
namespace {

using Kind = Index::Kind;

int64_t axes_of_array(const Tensor& array) {
  return array.dtype() == DType::Bool ? array.ndim() : 1;
}

struct Range {
  int64_t start;
  int64_t length;
};

/// Python's rules: ends beyond the axis are clamped to it.
Range range_of(const Slice& slice, int64_t size) {
  const bool forward = slice.step > 0;
  const int64_t lowest = forward ? 0 : -1;
  const int64_t highest = forward ? size : size - 1;
  const auto place = [&](const std::optional<int64_t>& end, int64_t open) {
    return end ? std::clamp(*end < 0 ? *end + size : *end, lowest, highest) : open;
  };
  const int64_t start = place(slice.start, forward ? lowest : highest);
  const int64_t distance = place(slice.stop, forward ? highest : lowest) - start;
  if (forward ? distance <= 0 : distance >= 0) return {0, 0};
  return {start, (distance - (forward ? 1 : -1)) / slice.step + 1};
}

/// The arrays and masks of one subscript, which broadcast together. `Fault` is the error type for
/// bad shapes.
template <class Fault>
class ArrayGroup {
 public:
  explicit ArrayGroup(const Shape& source) : source_(source) {}

  void add(const Tensor& array, int64_t source_axis, int64_t view_axis) {
    if (array.dtype() == DType::Bool) return add_mask(array, source_axis, view_axis);
    broadcast_with(array.shape());
    indices_.push_back({array, source_[source_axis], source_axis});
    picked_axes_.push_back(view_axis);
  }

  /// A lone bool takes no axis, and acts as an array of one index or of none.
  void add_flag(bool flag) { broadcast_with({flag ? 1 : 0}); }

  /// For named ops, which check bounds even when nothing is selected.
  void check_bounds_if_empty() const {
    if (shape_.numel() != 0) return;
    for (const AxisIndex& index : indices_) checked_positions(index, source_);
  }

  /// The group's axes go in after `leading_axes` of the axes that it does not pick from.
  Ref<Selection> select(const Shape& view, int64_t leading_axes) const {
    if (view.ndim() - picked_axes_.ndim() + shape_.ndim() > kMaxRank) {
      fail<Fault>("the result would have more than ", kMaxRank, " axes, the limit; merge some");
    }
    const bool is_one_mask =
        masks_ == 1 && indices_.size() == 1 && shape_ == indices_[0].index.shape();
    Shape order;
    for (int64_t axis = 0; axis < view.ndim(); ++axis) {
      if (std::count(picked_axes_.begin(), picked_axes_.end(), axis) == 0) order.push_back(axis);
    }
    order = subshape(order, 0, leading_axes) + picked_axes_ +
            subshape(order, leading_axes, order.ndim());
    Ref<Selection> selection = Selection::of_slices(
        permuted({view, view, 0}, order).shape, leading_axes, picked_axes_.ndim(),
        is_one_mask ? indices_[0].index : checked_positions(indices_, shape_, source_));
    selection->picked_axes = picked_axes_;
    for (int64_t& axis : selection->walked_axes) {
      if (axis != Selection::kNoAxis) axis = order[axis];
    }
    selection->distinct = selection->distinct || is_one_mask;
    return selection;
  }

 private:
  void add_mask(const Tensor& mask, int64_t source_axis, int64_t view_axis) {
    if (mask.ndim() == 0) return add_flag(*elements<uint8_t>(mask) != 0);
    const Shape covered = subshape(source_, source_axis, source_axis + mask.ndim());
    if (mask.shape() != covered) {
      fail<Fault>("a mask of shape ", mask.shape(), " is at axis ", source_axis, " of shape ",
                  source_, "; it needs shape ", covered);
    }
    indices_.push_back({true_positions(mask), mask.numel(), source_axis});
    broadcast_with(indices_.back().index.shape());
    for (int64_t axis = 0; axis < mask.ndim(); ++axis) picked_axes_.push_back(view_axis + axis);
    ++masks_;
  }

  void broadcast_with(const Shape& shape) {
    std::optional<Shape> joined = try_broadcast_shapes(shape_, shape);
    if (!joined) {
      fail<Fault>("index arrays of shapes ", shape_, " and ", shape,
                  " do not broadcast together; counted from the end, sizes must be equal or 1");
    }
    shape_ = std::move(*joined);
  }

  const Shape& source_;
  PoolVector<AxisIndex> indices_;
  Shape picked_axes_;
  Shape shape_;
  int masks_ = 0;
};

void check_array(const Tensor& array) {
  if (!array.defined())
    fail<IndexError>("an index is an undefined tensor; assign it a value first");
  if (is_differentiable(array.dtype())) {
    fail<IndexError>("an index is ", array.dtype(), "; it needs an integer dtype or Bool");
  }
}

}  // namespace

ParsedSubscript::ParsedSubscript(const Shape& source, std::span<const Index> items)
    : source_(source), items_(items) {
  int64_t taken = 0;
  int64_t rank = source.ndim();
  int ellipses = 0;
  for (const Index& item : items) {
    const Kind kind = item.kind();
    if (kind == Kind::Tensor) check_array(item.tensor());
    if (kind == Kind::Slice && item.slice().step == 0) {
      fail<IndexError>("a slice has step 0; use a positive or negative step");
    }
    taken += axes_taken_by(item);
    rank += (kind == Kind::NewAxis ? 1 : 0) - (kind == Kind::Integer ? 1 : 0);
    ellipses += kind == Kind::Ellipsis ? 1 : 0;
    const bool is_array = kind == Kind::Tensor || kind == Kind::Bool;
    has_arrays_ = has_arrays_ || is_array;
    changes_layout_ = changes_layout_ || !(is_array || kind == Kind::Ellipsis);
  }
  if (ellipses > 1) fail<IndexError>("the subscript has ", ellipses, " ellipses; use at most one");
  if (taken > source.ndim()) {
    fail<IndexError>("the subscript indexes ", taken, " axes, and shape ", source, " has only ",
                     source.ndim());
  }
  if (rank > kMaxRank)
    fail<IndexError>("the result would have ", rank, " axes; the limit is ", kMaxRank);
  ellipsis_axes_ = source.ndim() - taken;
}

int64_t ParsedSubscript::axes_taken_by(const Index& item) const {
  switch (item.kind()) {
    case Kind::Integer:
    case Kind::Slice: return 1;
    case Kind::Ellipsis: return ellipsis_axes_;
    case Kind::Tensor: return axes_of_array(item.tensor());
    default: return 0;
  }
}

Layout ParsedSubscript::view(const Layout& source) const {
  Layout view{{}, {}, source.offset};
  const auto add_axis = [&](int64_t size, int64_t stride) {
    view.shape.push_back(size);
    view.strides.push_back(stride);
  };
  int64_t axis = 0;
  const auto keep_axes_until = [&](int64_t end) {
    for (; axis < end; ++axis) add_axis(source.shape[axis], source.strides[axis]);
  };
  for (const Index& item : items_) {
    if (item.kind() == Kind::Integer) {
      const int64_t size = source.shape[axis];
      const int64_t index = item.integer();
      if (index < -size || index >= size) {
        fail<IndexError>("index is ", index, ", outside [", -size, ", ", size, ") for axis ", axis,
                         " of shape ", source_);
      }
      view.offset += (index < 0 ? index + size : index) * source.strides[axis++];
    } else if (item.kind() == Kind::Slice) {
      const Range range = range_of(item.slice(), source.shape[axis]);
      const int64_t stride = source.strides[axis++];
      view.offset += range.start * stride;
      add_axis(range.length, range.length > 1 ? stride * item.slice().step : stride);
    } else if (item.kind() == Kind::NewAxis) {
      add_axis(1, 1);
    } else {
      keep_axes_until(axis + axes_taken_by(item));
    }
  }
  keep_axes_until(source.shape.ndim());
  return view;
}

Ref<Selection> ParsedSubscript::selection(const Shape& view) const {
  if (!has_arrays_) return nullptr;
  // NumPy's rule: when there are arrays, integers count as advanced indices too. If all advanced
  // indices are adjacent, their axes replace them; otherwise those axes come first.
  ArrayGroup<IndexError> arrays(source_);
  int64_t source_axis = 0;
  int64_t view_axis = 0;
  int64_t leading_axes = 0;
  int runs = 0;
  bool in_run = false;
  for (const Index& item : items_) {
    const Kind kind = item.kind();
    const bool is_array = kind == Kind::Tensor || kind == Kind::Bool || kind == Kind::Integer;
    if (is_array && !in_run) leading_axes = ++runs == 1 ? view_axis : 0;
    in_run = is_array;
    if (kind == Kind::Tensor) arrays.add(item.tensor(), source_axis, view_axis);
    if (kind == Kind::Bool) arrays.add_flag(item.integer() != 0);
    source_axis += axes_taken_by(item);
    if (kind != Kind::Integer) view_axis += kind == Kind::NewAxis ? 1 : axes_taken_by(item);
  }
  return arrays.select(view, leading_axes);
}

Ref<Selection> select_leading_axes(const Shape& source, const std::vector<Tensor>& indices) {
  ArrayGroup<ShapeError> arrays(source);
  int64_t axis = 0;
  for (const Tensor& index : indices) {
    if (index.dtype() != DType::Bool) check_index_dtype(index);
    if (axis + axes_of_array(index) > source.ndim()) {
      fail<ShapeError>("the indices cover more than the ", source.ndim(), " axes of shape ",
                       source);
    }
    arrays.add(index, axis, axis);
    axis += axes_of_array(index);
  }
  arrays.check_bounds_if_empty();
  return arrays.select(source, 0);
}

}  // namespace tapegrad
