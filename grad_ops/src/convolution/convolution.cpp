#include <tapegrad/convolution.h>
#include <tapegrad/indexing.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <algorithm>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/tape/record.h"
#include "grad_ops/src/convolution/kernels/convolution_grad.h"
#include "ops/src/common/float_arrays.h"
#include "ops/src/convolution/nodes.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {
namespace {

// A convolution and its two gradients are each linear in both operands, and each one's gradients
// are the other two. That gives every order.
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
      respect_to == With::Input ? kernels::conv2d_input_grad : kernels::conv2d_weight_grad;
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

template <class T, class Place>
void add_at_places(const Tensor& out, const Tensor& places, const Tensor& grad) {
  const int64_t size = kernels::area(kernels::plane_of(out.shape()));
  const int64_t pixels = kernels::area(kernels::plane_of(grad.shape()));
  split_work(out.numel() / size, static_cast<double>(8 * pixels + size) / 8,
             [&](int64_t first, int64_t last) {
               for (int64_t plane = first; plane < last; ++plane) {
                 T* to = elements<T>(out) + plane * size;
                 const T* values = elements<T>(grad) + plane * pixels;
                 const Place* at = elements<Place>(places) + plane * pixels;
                 std::fill_n(to, size, T{0});
                 for (int64_t i = 0; i < pixels; ++i) to[at[i]] += values[i];
               }
             });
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

void MaxPoolNode::backward(BackwardStep& step) {
  const Tensor places = unpack(saved.positions);
  const Tensor& grad = step.grad();
  if (is_recorded({grad})) {
    const Tensor zeros = flatten(kernels::filled(step.input_shape(0), 0, dtype()), -2);
    const Tensor sums =
        put_along_axis(zeros, flatten(places, -2), flatten(grad, -2), -1, {.reduce = Reduce::Add});
    return step.send(0, reshape(sums, step.input_shape(0)));
  }
  Tensor out = allocate(step.input_shape(0), dtype());
  const auto kernel =
      dtype() == DType::Float32 ? add_at_places<float, int32_t> : add_at_places<double, int64_t>;
  kernel(out, places, kernels::packed(grad));
  step.send(0, std::move(out));
}

void AvgPoolNode::backward(BackwardStep& step) {
  step.send(0, apply_averaging(step.grad(),
                               {averaging.windows, averaging.count_padding, !averaging.spread}));
}

}  // namespace tapegrad
