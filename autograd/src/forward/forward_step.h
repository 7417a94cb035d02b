// Internal interface, open to grad_ops/.
#pragma once

#include <cassert>
#include <span>

#include "autograd/src/tape/node.h"

namespace tapegrad {

/// A batch of tangents for one node's result, while later nodes have yet to use it.
struct TangentBuffer {
  /// [count, …], with any strides. Undefined means zeros.
  Tensor tangents;
  /// For a custom op with several outputs, those of each.
  PoolVector<Tensor> parts;
  /// The edges to this node that the sweep has yet to follow.
  int64_t users = 0;
  /// One of those is from a write, which can work in place only if no view holds the tangents.
  bool awaits_write = false;
};

/// What is the same for all the nodes of a sweep.
struct Sweep {
  /// How many tangents there are in a batch.
  int64_t count = 1;
  /// A product with a factor of zero is to be zero, whatever the other factor.
  bool is_careful = false;
  /// The tensors hold the Int64 numbers of dependency sets, where 0 is the empty set.
  bool holds_sets = false;
};

/// What a forward rule sees: the tangents of its inputs, of which some are not zero, and a way to
/// sum those of its result. None is empty, and each has the batch as a first axis.
class ForwardStep {
 public:
  /// An input without tangents has a null buffer.
  ForwardStep(Node& node, const Sweep& sweep, std::span<TangentBuffer* const> inputs,
              TangentBuffer& own);

  int64_t count() const { return sweep_.count; }
  bool is_careful() const { return sweep_.is_careful; }
  /// Of the result's tangents.
  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }
  Shape batched(const Shape& shape) const { return with_axis_inserted(shape, 0, count()); }

  int64_t inputs() const { return std::ssize(inputs_); }
  bool has(int64_t input) const { return inputs_[static_cast<size_t>(input)] != nullptr; }
  /// Without the batch. These are only for an input that has tangents.
  Shape input_shape(int64_t input) const { return node_.edges()[input]->shape(); }
  /// Do not write to them.
  const Tensor& tangents(int64_t input) const { return buffer_of(input).tangents; }
  /// The same. If this is their last use, the rule gets the only handle.
  Tensor take(int64_t input);
  /// `take`, promoted to the result's dtype, and with axes of size 1 after the batch, so that they
  /// broadcast against `rank` axes or against the result.
  Tensor take_aligned(int64_t input, int64_t rank);
  Tensor take_aligned(int64_t input) { return take_aligned(input, shape_.ndim() - 1); }
  /// For an input shaped like the result: tangents that the rule may write to, or else zeros.
  Tensor take_owned(int64_t input);
  /// `tangents`, which stay contiguous for later nodes.
  const Tensor& contiguous(int64_t input);
  /// Changes an input's tangents for all later nodes.
  void replace(int64_t input, Tensor tangents) { buffer_of(input).tangents = std::move(tangents); }
  bool awaits_write(int64_t input) const { return buffer_of(input).awaits_write; }

  /// Adds a term to the result's tangents. It has their rank, and is broadcast and cast.
  void add(Tensor term);
  /// The same for a term that has as many elements, in another shape.
  void add_reshaped(const Tensor& term);
  /// Brings the sum to the result's shape and dtype.
  void finish();

  PoolVector<Tensor>& parts() { return own_.parts; }
  const PoolVector<Tensor>& parts_of(int64_t input) const { return buffer_of(input).parts; }

 protected:
  Node& node_;
  TangentBuffer& own_;

 private:
  TangentBuffer& buffer_of(int64_t input) const {
    assert(has(input));
    return *inputs_[static_cast<size_t>(input)];
  }

  const Sweep& sweep_;
  std::span<TangentBuffer* const> inputs_;
  Shape shape_;
  DType dtype_;
};

/// x as a view of this shape, to which it broadcasts.
Tensor broadcast_view(const Tensor& x, const Shape& shape);

}  // namespace tapegrad
