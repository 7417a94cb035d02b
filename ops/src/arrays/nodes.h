#pragma once

#include <utility>

#include "autograd/src/tape/node.h"
#include "tensor/src/core/layout.h"

namespace tapegrad {

struct ConstantPadBackward final : NodeOf<1> {
  explicit ConstantPadBackward(Shape corner) : starts(std::move(corner)) {}
  void backward(BackwardStep& step) override;

  /// Where the input starts along each axis of the result.
  Shape starts;
};

/// The part of a padded layout that holds the input.
inline Layout padded_interior(Layout whole, const Shape& starts, const Shape& sizes) {
  for (int64_t axis = 0; axis < sizes.ndim(); ++axis) {
    whole = narrowed(std::move(whole), axis, starts[axis], sizes[axis]);
  }
  return whole;
}

struct TileBackward final : NodeOf<1> {
  TileBackward(Shape all, Shape one) : all_copies(std::move(all)), one_copy(std::move(one)) {}
  void backward(BackwardStep& step) override;

  /// The result's shape with the repeats as axes of their own, and the same with those set to one.
  Shape all_copies;
  Shape one_copy;
};

struct RollBackward final : NodeOf<1> {
  RollBackward(Shape distances, bool is_flat) : shifts(std::move(distances)), flat(is_flat) {}
  void backward(BackwardStep& step) override;

  /// One for each axis, or one for the flattened tensor.
  Shape shifts;
  bool flat;
};

struct TriangleBackward final : NodeOf<1> {
  TriangleBackward(int64_t diagonal, bool is_lower) : offset(diagonal), lower(is_lower) {}
  void backward(BackwardStep& step) override;

  int64_t offset;
  bool lower;
};

struct CumsumBackward final : NodeOf<1> {
  explicit CumsumBackward(int64_t summed_axis) : axis(summed_axis) {}
  void backward(BackwardStep& step) override;

  int64_t axis;
};

}  // namespace tapegrad
