// Internal interface, open to grad_ops/src/fuse/.
#pragma once

#include "ops/src/fuse/recurrence.h"
#include "tensor/src/core/raw.h"

// The loops of `recur` and of its gradients. A time step is one product and one program, which work
// in buffers that hold the whole sequence, so that a step makes no tensor.
namespace tapegrad {

/// What the forward loop leaves for the backward one. All are contiguous and of one floating dtype.
struct SequenceBuffers {
  /// Each is [T, N, gates * H].
  Tensor from_input, from_hidden;
  /// Each is [T + 1, N, H]. Time step t leads from row t to row t + 1, or in reverse the other way.
  std::vector<Tensor> states;
  bool reverse;

  int64_t length() const { return from_input.size(0); }
  /// The first of the T rows that the steps read, and of those that they write.
  int64_t before() const { return reverse ? 1 : 0; }
  int64_t after() const { return reverse ? 0 : 1; }
  /// The time of the i-th step.
  int64_t time(int64_t i) const { return reverse ? length() - 1 - i : i; }
};

/// Fills `from_hidden` and the states, of which the first are given. If `from_hidden` has a single
/// row, all steps share it.
void step_forwards(const RecurrentCell& cell, const SequenceBuffers& buffers, const Tensor& weight,
                   const Tensor& bias);

/// The gradients of both projections, and of the first states alone. `grad` is that of the result
/// of `recur`, contiguous and of shape [T + states - 1, N, H].
SequenceBuffers step_backwards(const RecurrentCell& cell, const SequenceBuffers& buffers,
                               const Tensor& weight, const Tensor& grad);

/// Rows of a contiguous tensor, from `first` on, in another shape and without history.
inline Tensor rows_from(const Tensor& x, int64_t first, const Shape& shape) {
  Layout layout = contiguous_layout(shape);
  layout.offset = layout_of(x).offset + first * (x.numel() / x.size(0));
  return alias(x, std::move(layout));
}

}  // namespace tapegrad
