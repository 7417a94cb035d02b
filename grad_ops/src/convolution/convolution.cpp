#include <tapegrad/convolution.h>
#include <tapegrad/reductions.h>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/tape/record.h"
#include "grad_ops/src/convolution/kernels/convolution_grad.h"
#include "ops/src/convolution/kernels/convolution.h"
#include "ops/src/convolution/nodes.h"

namespace tapegrad {
namespace {

// A convolution and its two gradients are each linear in both operands, and each one's gradients
// are the other two. That gives derivatives of every order.
enum class With { Input, Weight };

/// The inputs are the incoming gradient, and the operand that it was multiplied by.
struct Conv2dGradNode final : BilinearNode<2> {
  Conv2dGradNode(With which, const Conv2dOptions& settings)
      : respect_to(which), options(settings) {}
  void backward(BackwardStep& step) override;

  With respect_to;
  Conv2dOptions options;
};

Tensor conv2d_grad(With respect_to, const Shape& shape, const Tensor& grad, const Tensor& other,
                   const Conv2dOptions& options) {
  const OpScope scope("conv2d_grad", {grad, other});
  const auto kernel =
      respect_to == With::Input ? kernels::convolve_transposed : kernels::conv2d_weight_grad;
  Tensor out = kernel(grad, other, shape, options);
  if (auto* node = record<Conv2dGradNode>(out, {grad, other}, respect_to, options)) {
    node->save_factors(grad, other);
  }
  return out;
}

void Conv2dGradNode::backward(BackwardStep& step) {
  const bool of_input = respect_to == With::Input;
  if (step.needs(0)) {
    const Tensor other = unpack(saved.second);
    step.send(0,
              conv2d(of_input ? step.grad() : other, of_input ? other : step.grad(), {}, options));
  }
  if (step.needs(1)) {
    step.send(1, conv2d_grad(of_input ? With::Weight : With::Input, step.input_shape(1),
                             unpack(saved.first), step.grad(), options));
  }
}

}  // namespace

void Conv2dNode::backward(BackwardStep& step) {
  const Tensor grad = step.grad().contiguous();
  if (step.needs(0))
    step.send(0,
              conv2d_grad(With::Input, step.input_shape(0), grad, unpack(saved.second), options));
  if (step.needs(1))
    step.send(1,
              conv2d_grad(With::Weight, step.input_shape(1), grad, unpack(saved.first), options));
  if (step.needs(2)) step.send(2, sum(grad, {0, 2, 3}));
}

}  // namespace tapegrad
