#include <tapegrad/indexing.h>
#include <tapegrad/views.h>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/tape/record.h"
#include "grad_ops/src/convolution/kernels/pooling_grad.h"
#include "grad_ops/src/convolution/window_sets.h"
#include "ops/src/convolution/nodes.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// Average pooling is linear, so it is the gradient of its own gradient. That gives derivatives of
/// every order.
struct AvgPoolGradNode final : NodeOf<1> {
  explicit AvgPoolGradNode(const kernels::AvgPool& settings) : pool(settings) {}
  void backward(BackwardStep& step) override { step.send(0, apply_avg_pool(step.grad(), pool)); }
  void jvp(ForwardStep& step) override;
  void find_dependencies(PatternStep& step) override {
    step.include(spread_windows(step, step.tangents(0), pool.windows));
  }

  kernels::AvgPool pool;
};

Tensor avg_pool_grad(const Tensor& grad, const kernels::AvgPool& pool) {
  const OpScope scope("avg_pool2d", {grad});
  Tensor out = kernels::average_pool_transposed(grad, pool);
  record<AvgPoolGradNode>(out, {grad}, pool);
  return out;
}

/// The pooling kernels take one axis of planes, or two.
Tensor as_planes(const Tensor& tangents) { return flatten(tangents, 0, -3); }

void AvgPoolGradNode::jvp(ForwardStep& step) {
  step.add_reshaped(avg_pool_grad(as_planes(step.tangents(0)), pool));
}

}  // namespace

void MaxPoolNode::backward(BackwardStep& step) {
  const Tensor positions = unpack(saved.positions);
  const Tensor& grad = step.grad();
  if (is_recorded({grad})) {
    const Tensor zeros = flatten(kernels::filled(step.input_shape(0), 0, dtype()), -2);
    const Tensor sums = put_along_axis(zeros, flatten(positions, -2), flatten(grad, -2), -1,
                                       {.reduce = Reduce::Add});
    return step.send(0, reshape(sums, step.input_shape(0)));
  }
  step.send(0, kernels::max_pool_grad(grad, positions, step.input_shape(0)));
}

void MaxPoolNode::jvp(ForwardStep& step) {
  const Tensor positions = unsqueeze(flatten(unpack(saved.positions), -2), 0);
  step.add_reshaped(take_along_axis(flatten(step.tangents(0), -2), positions, -1));
}

Coupling MaxPoolNode::coupling(int64_t /*input*/, const Shape& operand) const {
  return Coupling::of_matrices(operand, shape());
}

void MaxPoolNode::find_dependencies(PatternStep& step) {
  step.include(unite_windows(step, step.tangents(0), windows));
}

void AvgPoolNode::backward(BackwardStep& step) { step.send(0, avg_pool_grad(step.grad(), pool)); }

void AvgPoolNode::jvp(ForwardStep& step) {
  step.add_reshaped(apply_avg_pool(as_planes(step.tangents(0)), pool));
}

Coupling AvgPoolNode::coupling(int64_t /*input*/, const Shape& operand) const {
  return Coupling::of_matrices(operand, shape());
}

void AvgPoolNode::find_dependencies(PatternStep& step) {
  step.include(unite_windows(step, step.tangents(0), pool.windows));
}

}  // namespace tapegrad
