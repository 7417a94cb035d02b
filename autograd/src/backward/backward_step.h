// Internal interface, open to grad_ops/.
#pragma once

#include <cassert>
#include <memory>
#include <span>

#include "autograd/src/gradients/gradient.h"
#include "autograd/src/tape/node.h"

namespace tapegrad {

/// The gradient accumulated so far for a node that has yet to run, as PyTorch's InputBuffer.
struct InputBuffer {
  explicit InputBuffer(Node& target)
      : node(&target), gradient(target.shape(), target.dtype(), target.keeps_pieces) {}
  /// For a rule that is run by itself, on a gradient with other axes or another dtype.
  InputBuffer(Node& target, const Shape& shape, DType dtype)
      : node(&target), gradient(shape, dtype) {}

  Node* node;
  Gradient gradient;
  /// For a custom op with several outputs, the gradient of each.
  PoolVector<Tensor> parts;
  /// For a view, more gradient that only its observers see: see Note [Observed views].
  std::unique_ptr<Gradient> shown;

  /// `gradient` plus `shown`.
  Gradient observed() const;
};

/// What a backward rule sees: the gradient of its result, and a way to send on those of its
/// inputs. Sending to an input that is not needed does nothing; one that is sent nothing gets
/// zeros.
class BackwardStep {
 public:
  BackwardStep(InputBuffer& own, std::span<InputBuffer*> inputs, bool strong_zero)
      : own_(own), inputs_(inputs), strong_zero_(strong_zero) {
    if (strong_zero) keep_incoming();
  }

  /// See Note [Strong zeros] in grad_ops/.
  bool strong_zero() const { return strong_zero_; }

  /// The gradient of the result, with its shape and dtype but any strides. Do not write to it.
  const Tensor& grad() { return own_.gradient.dense(); }
  /// The same before it is made dense, for rules that edit it or pass it on.
  Gradient& gradient() { return own_.gradient; }

  bool needs(int64_t input) const { return buffer_of(input) != nullptr; }
  /// Only for an input that is needed.
  const Shape& input_shape(int64_t input) const {
    assert(needs(input));
    return buffer_of(input)->gradient.shape();
  }

  /// What an input that is needed has been sent so far, by any node.
  Gradient& received_by(int64_t input) {
    assert(needs(input));
    return buffer_of(input)->gradient;
  }

  /// Sums over the axes along which the input was broadcast, and casts to its dtype.
  void send(int64_t input, Tensor gradient);
  /// The gradient of a region of the input, at a cost proportional to the region.
  void send(int64_t input, Region region, Tensor values);
  void send(int64_t input, Gradient gradient);

  /// For the outputs of a custom op, whose one input is the op's node.
  void send_part(size_t part, Tensor gradient);
  const PoolVector<Tensor>& parts() const { return own_.parts; }

  /// For views: sends a gradient to the input's observers alone. `shown` is null if none was.
  void show(int64_t input, Region region, Tensor values);
  Gradient* shown() const { return own_.shown.get(); }

 private:
  InputBuffer* buffer_of(int64_t input) const {
    assert(input >= 0 && input < std::ssize(inputs_));
    return inputs_[static_cast<size_t>(input)];
  }
  void keep_incoming();
  void check_for_nan(int64_t input, const Tensor& gradient) const;

  InputBuffer& own_;
  std::span<InputBuffer*> inputs_;
  bool strong_zero_;
  /// For strong zeros: `grad()`, which the rule could otherwise overwrite.
  Tensor incoming_;
};

/// The shape and dtype in which to give the gradient of one input.
struct WantedGradient {
  int64_t input;
  Shape shape;
  DType dtype;
};

/// Runs a node's `backward` outside any pass. An input that is given the result's shape gets a
/// gradient that is not summed. One that is sent nothing gets an undefined tensor.
PoolVector<Tensor> run_backward(Node& node, Tensor grad, std::span<const WantedGradient> wanted,
                                bool strong_zero = false);
inline Tensor run_backward(Node& node, Tensor grad, const WantedGradient& wanted,
                           bool strong_zero = false) {
  return std::move(run_backward(node, std::move(grad), {&wanted, 1}, strong_zero)[0]);
}

}  // namespace tapegrad
