#include <tapegrad/indexing.h>
#include <tapegrad/views.h>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/tape/record.h"
#include "grad_ops/src/convolution/kernels/pooling_grad.h"
#include "ops/src/convolution/nodes.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// Average pooling is linear, so it is the gradient of its own gradient. That gives derivatives of
/// every order.
struct AvgPoolGradNode final : NodeOf<1> {
  explicit AvgPoolGradNode(const kernels::AvgPool& settings) : pool(settings) {}
  void backward(BackwardStep& step) override { step.send(0, apply_avg_pool(step.grad(), pool)); }

  kernels::AvgPool pool;
};

Tensor avg_pool_grad(const Tensor& grad, const kernels::AvgPool& pool) {
  const OpScope scope("avg_pool2d", {grad});
  Tensor out = kernels::average_pool_transposed(grad, pool);
  record<AvgPoolGradNode>(out, {grad}, pool);
  return out;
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

void AvgPoolNode::backward(BackwardStep& step) { step.send(0, avg_pool_grad(step.grad(), pool)); }

}  // namespace tapegrad
