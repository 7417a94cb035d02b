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

/// The dependencies of an adaptive pool's result, of size `plane`. Overlap is symmetric, so the
/// same serves for its gradient.
Tensor unite_parts(PatternStep& step, Size2d plane) {
  return unite_adaptive(step, unite_adaptive(step, step.tangents(0), -2, plane.height), -1,
                        plane.width);
}

/// Average pooling is linear, so it is the gradient of its own gradient. That gives derivatives of
/// every order.
struct AvgPoolGradNode final : NodeOf<1> {
  explicit AvgPoolGradNode(const kernels::AvgPool& settings) : pool(settings) {}
  void backward(BackwardStep& step) override { step.send(0, apply_avg_pool(step.grad(), pool)); }
  void jvp(ForwardStep& step) override;
  void find_dependencies(PatternStep& step) override {
    step.include(pool.adaptive ? unite_parts(step, pool.windows.input)
                               : spread_windows(step, step.tangents(0), pool.windows));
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
Tensor as_planes(const Tensor& tangents, const kernels::Windows& w) {
  return flatten(tangents, 0, -1 - w.axes);
}

Coupling within_planes(const Shape& operand, const Shape& result, const kernels::Windows& w) {
  return w.axes == 2 ? Coupling::of_matrices(operand, result) : Coupling::of_rows(operand, result);
}

void AvgPoolGradNode::jvp(ForwardStep& step) {
  step.add_reshaped(avg_pool_grad(as_planes(step.tangents(0), pool.windows), pool));
}

}  // namespace

void MaxPoolNode::backward(BackwardStep& step) {
  const Tensor positions = unpack(saved.positions);
  const Tensor& grad = step.grad();
  if (is_recorded({grad})) {
    const Tensor zeros = flatten(kernels::filled(step.input_shape(0), 0, dtype()), -windows.axes);
    const Tensor sums = put_along_axis(zeros, flatten(positions, -windows.axes),
                                       flatten(grad, -windows.axes), -1, {.reduce = Reduce::Add});
    return step.send(0, reshape(sums, step.input_shape(0)));
  }
  step.send(0, kernels::max_pool_grad(grad, positions, windows));
}

void MaxPoolNode::jvp(ForwardStep& step) {
  const Tensor positions = unsqueeze(flatten(unpack(saved.positions), -windows.axes), 0);
  step.add_reshaped(take_along_axis(flatten(step.tangents(0), -windows.axes), positions, -1));
}

Coupling MaxPoolNode::coupling(int64_t /*input*/, const Shape& operand) const {
  return within_planes(operand, shape(), windows);
}

void MaxPoolNode::find_dependencies(PatternStep& step) {
  step.include(unite_windows(step, step.tangents(0), windows));
}

void AvgPoolNode::backward(BackwardStep& step) { step.send(0, avg_pool_grad(step.grad(), pool)); }

void AvgPoolNode::jvp(ForwardStep& step) {
  step.add_reshaped(apply_avg_pool(as_planes(step.tangents(0), pool.windows), pool));
}

Coupling AvgPoolNode::coupling(int64_t /*input*/, const Shape& operand) const {
  return within_planes(operand, shape(), pool.windows);
}

void AvgPoolNode::find_dependencies(PatternStep& step) {
  step.include(pool.adaptive ? unite_parts(step, *pool.adaptive)
                             : unite_windows(step, step.tangents(0), pool.windows));
}

}  // namespace tapegrad
