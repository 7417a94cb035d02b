#include <tapegrad/arrays.h>
#include <tapegrad/linalg.h>

#include "autograd/src/backward/backward_step.h"
#include "grad_ops/src/derivatives/strong_zeros.h"
#include "ops/src/linalg/nodes.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

Tensor cross_product(const Tensor& a, const Tensor& b, int64_t axis, Strong strong) {
  Tensor plain = cross(a, b, axis);
  if (strong == Strong::Neither || !kernels::has_nan(plain)) return plain;
  return times(roll(a, -1, axis), roll(b, 1, axis), strong) -
         times(roll(a, 1, axis), roll(b, -1, axis), strong);
}

}  // namespace

void CrossNode::backward(BackwardStep& step) {
  if (step.needs(0)) {
    step.send(0, cross_product(conj(unpack(saved.second)), step.grad(), axis,
                               strong_zeros(step, Strong::Second)));
  }
  if (step.needs(1)) {
    step.send(1, cross_product(step.grad(), conj(unpack(saved.first)), axis, strong_zeros(step)));
  }
}

void CrossNode::jvp(ForwardStep& step) {
  const Strong strong = strong_zeros(step);
  if (step.has(0))
    step.add(cross_product(step.take_aligned(0), unpack(saved.second), axis, strong));
  if (step.has(1)) step.add(cross_product(unpack(saved.first), step.take_aligned(1), axis, strong));
}

Coupling CrossNode::coupling(int64_t /*input*/, const Shape& operand) const {
  const Shape result = shape();
  const Shape input = filled_shape(result.ndim() - operand.ndim(), 1) + operand;
  Coupling coupling;
  for (int64_t at = -result.ndim(); at < 0; ++at) {
    at == axis ? coupling.mix(3, 3) : coupling.pair(input[at], result[at]);
  }
  return coupling;
}

}  // namespace tapegrad
