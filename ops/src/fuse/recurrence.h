// Internal interface, open to nn/.
#pragma once

#include <tapegrad/autograd.h>

#include <span>
#include <vector>

#include "ops/src/fuse/append_only.h"

namespace tapegrad {

/// The element-wise part of a recurrent layer. It must have static storage.
struct RecurrentCell {
  using Parts = std::span<const Tensor>;
  static constexpr size_t kMostGates = 4;
  static constexpr size_t kMostStates = 2;

  int64_t gates;
  /// The first is the hidden state.
  size_t states;
  /// The next states, from each gate's projection of the input and of the hidden state.
  TensorList (*step)(Parts from_input, Parts from_hidden, Parts states);
  /// It uses only the sums of the two projections, which therefore have the same gradient.
  bool adds_projections;

  /// The programs of a step and of its gradients, for each dtype.
  struct Lowered;
  mutable AppendOnly<Lowered> lowered = {};
};

/// Runs the cell along axis 0 of `from_input` [T, ..., gates * H], as one node. `weight` and
/// `bias`, which may be undefined, project the hidden state. Stacks the T hidden states, and after
/// them the last of each other state. Of the operands it saves only `from_input` and `weight`.
Tensor recur(const RecurrentCell& cell, const Tensor& from_input, const Tensor& weight,
             const Tensor& bias, const std::vector<Tensor>& states, bool reverse);

}  // namespace tapegrad
