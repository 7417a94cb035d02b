#pragma once

#include "autograd/src/tape/node.h"
#include "tensor/src/core/layout.h"

namespace tapegrad {

/// Where an input of `stack` lies in a layout of the result's shape.
inline Layout stacked_part(const Layout& whole, int64_t axis, int64_t position) {
  return {with_axis_removed(whole.shape, axis), with_axis_removed(whole.strides, axis),
          whole.offset + position * whole.strides[axis]};
}

struct ConcatBackward final : ListNode {
  explicit ConcatBackward(int64_t joined_axis) : axis(joined_axis) {}
  void backward(BackwardStep& step) override;

  int64_t axis;
  /// Where each input starts along the axis.
  PoolVector<int64_t> starts;
};

struct StackBackward final : ListNode {
  explicit StackBackward(int64_t new_axis) : axis(new_axis) {}
  void backward(BackwardStep& step) override;

  int64_t axis;
};

}  // namespace tapegrad
