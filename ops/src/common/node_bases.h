// Internal interface, open to grad_ops/.
#pragma once

#include "autograd/src/tape/node.h"

// Bases that give a node its other rules from its `backward`. In these ops each element of an input
// has one slope for each element of the result that it reaches, so `backward` of ones is the whole
// derivative, and a batch of tangents shares it.
namespace tapegrad {

// Defined in grad_ops/.
void elementwise_jvp(Node& node, ForwardStep& step);
Tensor elementwise_per_sample_grad(Node& node, const SampleStep& step);
void reduction_jvp(Node& node, ForwardStep& step);

/// An op that works element by element on inputs that broadcast.
template <class Base>
struct Elementwise : Base {
  void jvp(ForwardStep& step) override { elementwise_jvp(*this, step); }
  Coupling coupling(int64_t /*input*/, const Shape& operand) const final {
    return Coupling().align(operand, this->shape());
  }
  Tensor per_sample_grad(const SampleStep& step) override {
    return elementwise_per_sample_grad(*this, step);
  }
};

/// An op whose one input has each element coupled to a single element of the result.
template <class Base>
struct Reducing : Base {
  void jvp(ForwardStep& step) override { reduction_jvp(*this, step); }
};

}  // namespace tapegrad
