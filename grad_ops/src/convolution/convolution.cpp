// A convolution, its transpose and the gradient of its weights are each linear in both operands,
// and each one's gradients are the other two. That gives derivatives of every order.
#include <tapegrad/arrays.h>
#include <tapegrad/convolution.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/tape/record.h"
#include "grad_ops/src/convolution/kernels/convolution_grad.h"
#include "grad_ops/src/convolution/window_sets.h"
#include "grad_ops/src/derivatives/per_sample/sample_step.h"
#include "grad_ops/src/derivatives/strong_zeros.h"
#include "ops/src/convolution/kernels/convolution.h"
#include "ops/src/convolution/nodes.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {
namespace {

/// The inputs are what has an element for each window, and the images that those slide over.
struct FilterGradNode final : BilinearNode<2> {
  explicit FilterGradNode(const Conv2dOptions& settings) : options(settings) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;

  Conv2dOptions options;
};

Tensor convolved(kernels::Direction direction, const Shape& shape, const Tensor& x,
                 const Tensor& weight, const Conv2dOptions& options, Strong strong) {
  const OpScope scope(direction == kernels::Direction::Forward ? "conv2d" : "conv2d_grad",
                      {x, weight});
  const auto recorded = [&](const Tensor& a, const Tensor& b) {
    return apply_convolution(direction, shape, a, b, {}, options);
  };
  return product(recorded, x, weight, strong);
}

/// The weights' gradient, for a convolution of x in this direction.
Tensor filter_grad(kernels::Direction direction, const Shape& shape, const Tensor& grad,
                   const Tensor& x, const Conv2dOptions& options, Strong strong) {
  const OpScope scope("conv2d_grad", {grad, x});
  const auto recorded = [&](const Tensor& a, const Tensor& b) {
    const Tensor& windows = direction == kernels::Direction::Forward ? a : b;
    const Tensor& images = direction == kernels::Direction::Forward ? b : a;
    Tensor out = kernels::conv2d_weight_grad(windows, images, shape, options);
    if (auto* node = record<FilterGradNode>(out, {windows, images}, options)) {
      node->save_factors(windows, images);
    }
    return out;
  };
  return product(recorded, grad, x, strong);
}

int64_t pixels_in(const Shape& batch) { return subshape(batch, 2, batch.ndim()).numel(); }

/// The sets [1, N, C, ...] for `channels` channels, of which each depends on all in its group.
Tensor mixed_in_groups(PatternStep& step, const Tensor& ids, int64_t groups, int64_t channels) {
  const int64_t sets = ids.size(1) * groups;
  const int64_t pixels = subshape(ids.shape(), 3, ids.ndim()).numel();
  const Coupling coupling =
      Coupling().pair(sets, sets).mix(ids.size(2) / groups, channels / groups).pair(pixels, pixels);
  Shape shape = ids.shape();
  shape[2] = channels;
  return reshape(step.coupled(ids, coupling), shape);
}

void FilterGradNode::backward(BackwardStep& step) {
  for (const int input : {0, 1}) {
    if (!step.needs(input)) continue;
    step.send(input,
              convolved(input == 0 ? kernels::Direction::Forward : kernels::Direction::Transposed,
                        step.input_shape(input), unpack(input == 0 ? saved.second : saved.first),
                        step.grad(), options, strong_zeros(step, Strong::Second)));
  }
}

void FilterGradNode::jvp(ForwardStep& step) {
  for (const int input : {0, 1}) {
    if (!step.has(input)) continue;
    const Tensor other = unpack(input == 0 ? saved.second : saved.first);
    std::vector<Tensor> terms = unbind(step.tangents(input));
    for (Tensor& term : terms) {
      term = filter_grad(input == 0 ? kernels::Direction::Forward : kernels::Direction::Transposed,
                         shape(), term, other, options, strong_zeros(step));
    }
    step.add(stack(terms));
  }
}

}  // namespace

void ConvolutionNode::backward(BackwardStep& step) {
  const Tensor grad = step.grad().contiguous();
  const Strong strong = strong_zeros(step);
  if (step.needs(0)) {
    const kernels::Direction back = direction == kernels::Direction::Forward
                                        ? kernels::Direction::Transposed
                                        : kernels::Direction::Forward;
    step.send(0, convolved(back, step.input_shape(0), grad, unpack(saved.second), options, strong));
  }
  if (step.needs(1)) {
    step.send(
        1, filter_grad(direction, step.input_shape(1), grad, unpack(saved.first), options, strong));
  }
  if (step.needs(2)) step.send(2, sum(grad, grad.ndim() == 4 ? Axes{0, 2, 3} : Axes{0, 2}));
}

void ConvolutionNode::jvp(ForwardStep& step) {
  const Strong strong = strong_zeros(step);
  const Shape result = shape();
  const auto times_count = [&](Shape sizes, int64_t axis) {
    sizes[axis] *= step.count();
    return sizes;
  };
  if (step.has(0)) {
    step.add_reshaped(convolved(direction, times_count(result, 0), flatten(step.tangents(0), 0, 1),
                                unpack(saved.second), options, strong));
  }
  if (step.has(1)) {
    // The batch becomes further output channels of each group.
    const bool is_forward = direction == kernels::Direction::Forward;
    const Shape filters = times_count(step.input_shape(1), is_forward ? 0 : 1);
    const Tensor spread = swapaxes(
        reshape(step.tangents(1), {step.count(), is_forward ? options.groups : filters[0], -1}), 0,
        1);
    const Tensor images = convolved(direction, times_count(result, 1), unpack(saved.first),
                                    reshape(spread, filters), options, strong);
    step.add_reshaped(
        transpose(reshape(images, {result[0], options.groups, step.count(), -1}), {2, 0, 1, 3}));
  }
  if (step.has(2)) {
    step.add(reshape(step.tangents(2), Shape{step.count(), 1, result[1]} +
                                           (result.ndim() == 4 ? Shape{1, 1} : Shape{1})));
  }
}

Coupling ConvolutionNode::coupling(int64_t input, const Shape& operand) const {
  const Shape result = shape();
  const auto each = [](const Shape& all) { return subshape(all, 1, all.ndim()).numel(); };
  if (input == 0) return Coupling().pair(operand[0], result[0]).mix(each(operand), each(result));
  if (input == 1 && direction == kernels::Direction::Transposed) {
    return Coupling()
        .pair(1, result[0])
        .pair(options.groups, options.groups)
        .pair(operand[0] / options.groups, 1)
        .pair(operand[1], operand[1])
        .mix(pixels_in(operand), pixels_in(result));
  }
  return Coupling()
      .pair(1, result[0])
      .pair(operand[0], result[1])
      .mix(each(operand), pixels_in(result));
}

void ConvolutionNode::find_dependencies(PatternStep& step) {
  for (const int input : {1, 2}) step.include_coupled(input);
  if (!step.has(0)) return;
  const bool is_forward = direction == kernels::Direction::Forward;
  const kernels::Windows windows = kernels::windows_of(is_forward ? step.input_shape(0) : shape(),
                                                       unpack(saved.second).shape(), options);
  const int64_t groups = options.groups;
  const Tensor by_group = mixed_in_groups(step, step.tangents(0), groups, groups);
  const auto slide = is_forward ? unite_windows : spread_windows;
  step.include(mixed_in_groups(step, slide(step, by_group, windows), groups, shape()[1]));
}

Tensor ConvolutionNode::per_sample_grad(const SampleStep& step) {
  if (step.input() == 2) return step.summed(step.grad());
  const Tensor& grad = step.grad();
  const auto [samples, stride] = step.axis();
  const int64_t image = grad.numel() / grad.size(0);
  if (step.input() == 0 || stride % image != 0) return Node::per_sample_grad(step);
  // Each sample becomes groups of its own.
  const auto side_by_side = [&, count = samples, run = stride / image](const Tensor& x) {
    const Tensor runs = reshape(x, {-1, count, run, x.numel() / x.size(0)});
    return reshape(swapaxes(runs, 1, 2),
                   Shape{-1, count * x.size(1)} + subshape(x.shape(), 2, x.ndim()))
        .contiguous();
  };
  Conv2dOptions grouped = options;
  grouped.groups *= samples;
  Shape filters = step.input_shape();
  filters[0] *= samples;
  const Tensor x = unpack(saved.first);
  const Strong strong = kernels::all_finite(x) ? Strong::Neither : Strong::First;
  return reshape(
      filter_grad(direction, filters, side_by_side(grad), side_by_side(x), grouped, strong),
      Shape{samples} + step.input_shape());
}

}  // namespace tapegrad
