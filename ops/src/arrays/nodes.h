// Internal interface, open to grad_ops/src/arrays/.
#pragma once

#include <utility>

#include "autograd/src/tape/node.h"
#include "ops/src/arrays/padding.h"

namespace tapegrad {

struct PadNode final : NodeOf<1> {
  explicit PadNode(Padding how) : padding(std::move(how)) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
  void find_dependencies(PatternStep& step) override;

  Padding padding;
};

struct TileNode final : NodeOf<1> {
  TileNode(Shape all, Shape one) : all_copies(std::move(all)), one_copy(std::move(one)) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
  void find_dependencies(PatternStep& step) override;

  /// The result's shape with the repeats as axes of their own, and the same with those set to one.
  Shape all_copies;
  Shape one_copy;
};

struct RollNode final : NodeOf<1> {
  RollNode(Shape distances, bool is_flat) : shifts(std::move(distances)), flat(is_flat) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
  void find_dependencies(PatternStep& step) override;

  /// One for each axis, or one for the flattened tensor.
  Shape shifts;
  bool flat;
};

struct TriangleNode final : NodeOf<1> {
  TriangleNode(int64_t diagonal, bool is_lower) : offset(diagonal), lower(is_lower) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
  void find_dependencies(PatternStep& step) override;

  int64_t offset;
  bool lower;
};

struct CumsumNode final : NodeOf<1> {
  explicit CumsumNode(int64_t summed_axis) : axis(summed_axis) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
  void find_dependencies(PatternStep& step) override;

  int64_t axis;
};

struct CumprodNode final : NodeOf<1, SavedInput> {
  explicit CumprodNode(int64_t multiplied_axis) : axis(multiplied_axis) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
  void find_dependencies(PatternStep& step) override;

  int64_t axis;
  /// No product is zero, or near either end of the range.
  bool has_moderate_products = false;
};

struct ConcatNode final : ListNode {
  explicit ConcatNode(int64_t joined_axis) : axis(joined_axis) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
  void find_dependencies(PatternStep& step) override;

  int64_t axis;
  /// Where each input starts along the axis.
  PoolVector<int64_t> starts;
};

struct StackNode final : ListNode {
  explicit StackNode(int64_t new_axis) : axis(new_axis) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
  void find_dependencies(PatternStep& step) override;

  int64_t axis;
};

}  // namespace tapegrad
