#include "grad_ops/src/derivatives/per_sample/sample_step.h"

#include <tapegrad/creation.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/upcalls.h"
#include "grad_ops/src/derivatives/strong_zeros.h"
#include "ops/src/common/node_bases.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {

std::optional<SampleAxis::Place> SampleAxis::place_in(const Shape& shape) const {
  int64_t inner = 1;
  for (int64_t axis = shape.ndim() - 1; axis >= 0 && stride % inner == 0; inner *= shape[axis--]) {
    if (inner * shape[axis] % (stride * samples) == 0) return Place{axis, stride / inner};
  }
  return std::nullopt;
}

Tensor SampleStep::owners() const {
  const Shape around = {grad_.numel() / axis_.samples / axis_.stride, axis_.samples, axis_.stride};
  return reshape(broadcast_to(unsqueeze(arange(axis_.samples), 1), around), grad_.shape());
}

Tensor SampleStep::summed(const Tensor& terms) const {
  auto [kept, all] = node_.coupling(input_, input_shape());
  const auto place = axis_.place_in(all);
  if (!place || kept[place->axis] != 1 || !broadcasts_to(kept, all)) {
    return node_.Node::per_sample_grad(*this);
  }
  const int64_t axis = place->axis;
  const auto split = [&](const Shape& shape, int64_t before, int64_t after) {
    return subshape(shape, 0, axis) + Shape{before, axis_.samples, after} +
           subshape(shape, axis + 1, shape.ndim());
  };
  kept = split(kept, 1, 1);
  all = split(all, all[axis] / axis_.samples / place->stride, place->stride);
  const Tensor sums = all == kept ? terms : upcalls::sum_to(reshape(terms, all), kept);
  const Shape around = {subshape(kept, 0, axis).numel(), axis_.samples, -1};
  return reshape(swapaxes(reshape(sums, around), 0, 1), Shape{axis_.samples} + input_shape());
}

Tensor SampleStep::outer_products(const Tensor& a, const Tensor& b, int64_t rows) const {
  const auto by_sample = [&](const Tensor& x) {
    const Tensor runs = reshape(x, {-1, axis_.samples, rows, x.size(-1)});
    return reshape(swapaxes(runs, 0, 1), {axis_.samples, -1, x.size(-1)});
  };
  const Tensor left = swapaxes(by_sample(a), 1, 2);
  const Tensor right = by_sample(b);
  const bool is_finite = kernels::all_finite(a) && kernels::all_finite(b);
  const Strong strong = is_finite ? Strong::Neither : Strong::Both;
  return matrix_product(left, right, strong);
}

Tensor Node::per_sample_grad(const SampleStep& step) {
  const WantedGradient wanted{step.input(), step.input_shape(), edges()[step.input()]->dtype()};
  Tensor gradients = allocate(Shape{step.axis().samples} + wanted.shape, wanted.dtype);
  const Tensor owners = step.owners();
  for (int64_t sample = 0; sample < step.axis().samples; ++sample) {
    // A NaN in one sample must not reach another.
    const Tensor own = run_backward(*this, where(owners == sample, step.grad(), 0), wanted, true);
    own.defined() ? kernels::copy(gradients[sample], own) : kernels::fill(gradients[sample], 0);
  }
  return gradients;
}

Tensor elementwise_per_sample_grad(Node& node, const SampleStep& step) {
  const DType dtype = compute_dtype(node.edges()[step.input()]->dtype());
  const Tensor terms = run_backward(node, step.grad(), {step.input(), node.shape(), dtype}, true);
  return terms.defined()
             ? step.summed(terms)
             : kernels::filled(Shape{step.axis().samples} + step.input_shape(), 0, dtype);
}

}  // namespace tapegrad
