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

// A convolution and its two gradients are each linear in both operands, and each one's gradients
// are the other two. That gives derivatives of every order.
enum class With { Input, Weight };

/// The inputs are the incoming gradient, and the operand that it was multiplied by.
struct Conv2dGradNode final : BilinearNode<2> {
  Conv2dGradNode(With which, const Conv2dOptions& settings)
      : respect_to(which), options(settings) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  void find_dependencies(PatternStep& step) override;

  With respect_to;
  Conv2dOptions options;
};

Tensor convolved(const Tensor& x, const Tensor& weight, const Conv2dOptions& options,
                 Strong strong) {
  return product([&](const Tensor& a, const Tensor& b) { return conv2d(a, b, {}, options); }, x,
                 weight, strong);
}

Tensor conv2d_grad(With respect_to, const Shape& shape, const Tensor& grad, const Tensor& other,
                   const Conv2dOptions& options, Strong strong) {
  const OpScope scope("conv2d_grad", {grad, other});
  const auto kernel =
      respect_to == With::Input ? kernels::convolve_transposed : kernels::conv2d_weight_grad;
  const auto recorded = [&](const Tensor& a, const Tensor& b) {
    Tensor out = kernel(a, b, shape, options);
    if (auto* node = record<Conv2dGradNode>(out, {a, b}, respect_to, options))
      node->save_factors(a, b);
    return out;
  };
  return product(recorded, grad, other, strong);
}

kernels::Windows windows_of(const Shape& image, const Shape& weight, const Conv2dOptions& options) {
  return {kernels::plane_of(image), kernels::plane_of(weight), options.stride, options.padding,
          options.dilation};
}

/// The sets [1, N, C, H, W] for `channels` channels, of which each depends on all in its group.
Tensor mixed_in_groups(PatternStep& step, const Tensor& ids, int64_t groups, int64_t channels) {
  const int64_t sets = ids.size(1) * groups;
  const int64_t pixels = ids.size(3) * ids.size(4);
  const Coupling coupling =
      Coupling().pair(sets, sets).mix(ids.size(2) / groups, channels / groups).pair(pixels, pixels);
  return reshape(step.coupled(ids, coupling), {1, ids.size(1), channels, ids.size(3), ids.size(4)});
}

void Conv2dGradNode::backward(BackwardStep& step) {
  const bool of_input = respect_to == With::Input;
  if (step.needs(0)) {
    const Tensor other = unpack(saved.second);
    step.send(0, of_input
                     ? convolved(step.grad(), other, options, strong_zeros(step))
                     : convolved(other, step.grad(), options, strong_zeros(step, Strong::Second)));
  }
  if (step.needs(1)) {
    step.send(1, conv2d_grad(of_input ? With::Weight : With::Input, step.input_shape(1),
                             unpack(saved.first), step.grad(), options,
                             strong_zeros(step, Strong::Second)));
  }
}

void Conv2dGradNode::jvp(ForwardStep& step) {
  const Strong strong = strong_zeros(step);
  for (const int input : {0, 1}) {
    if (!step.has(input)) continue;
    const Tensor other = unpack(input == 0 ? saved.second : saved.first);
    if (input == 0 && respect_to == With::Input) {
      Shape images = shape();
      images[0] *= step.count();
      step.add_reshaped(conv2d_grad(respect_to, images,
                                    flatten(step.tangents(0), 0, 1).contiguous(), other, options,
                                    strong));
      continue;
    }
    std::vector<Tensor> terms = unbind(step.tangents(input));
    for (Tensor& term : terms) {
      term = conv2d_grad(respect_to, shape(), input == 0 ? term.contiguous() : other,
                         input == 0 ? other : term, options, strong);
    }
    step.add(stack(terms));
  }
}

void Conv2dGradNode::find_dependencies(PatternStep& step) {
  if (respect_to == With::Weight) return Node::find_dependencies(step);
  step.include_coupled(1);
  if (!step.has(0)) return;
  const Tensor ids = mixed_in_groups(step, step.tangents(0), options.groups, shape()[1]);
  step.include(
      spread_windows(step, ids, windows_of(shape(), unpack(saved.second).shape(), options)));
}

}  // namespace

void Conv2dNode::backward(BackwardStep& step) {
  const Tensor grad = step.grad().contiguous();
  const Strong strong = strong_zeros(step);
  if (step.needs(0)) {
    step.send(0, conv2d_grad(With::Input, step.input_shape(0), grad, unpack(saved.second), options,
                             strong));
  }
  if (step.needs(1)) {
    step.send(1, conv2d_grad(With::Weight, step.input_shape(1), grad, unpack(saved.first), options,
                             strong));
  }
  if (step.needs(2)) step.send(2, sum(grad, {0, 2, 3}));
}

void Conv2dNode::jvp(ForwardStep& step) {
  const Strong strong = strong_zeros(step);
  const Shape result = shape();
  if (step.has(0)) {
    step.add_reshaped(
        convolved(flatten(step.tangents(0), 0, 1), unpack(saved.second), options, strong));
  }
  if (step.has(1)) {
    // The batch becomes further filters of each group.
    const int64_t groups = options.groups;
    Shape filters = step.input_shape(1);
    filters[0] *= step.count();
    const Tensor by_group = swapaxes(reshape(step.tangents(1), {step.count(), groups, -1}), 0, 1);
    const Tensor images =
        convolved(unpack(saved.first), reshape(by_group, filters), options, strong);
    step.add_reshaped(
        transpose(reshape(images, {result[0], groups, step.count(), -1}), {2, 0, 1, 3}));
  }
  if (step.has(2)) step.add(reshape(step.tangents(2), {step.count(), 1, result[1], 1, 1}));
}

Coupling Conv2dNode::coupling(int64_t input, const Shape& operand) const {
  const Shape result = shape();
  const auto each = [](const Shape& all) { return subshape(all, 1, all.ndim()).numel(); };
  if (input == 0) return Coupling().pair(operand[0], result[0]).mix(each(operand), each(result));
  return Coupling()
      .pair(1, result[0])
      .pair(operand[0], result[1])
      .mix(each(operand), result[2] * result[3]);
}

void Conv2dNode::find_dependencies(PatternStep& step) {
  for (const int input : {1, 2}) step.include_coupled(input);
  if (!step.has(0)) return;
  const kernels::Windows windows =
      windows_of(step.input_shape(0), unpack(saved.second).shape(), options);
  const int64_t groups = options.groups;
  const Tensor by_group = mixed_in_groups(step, step.tangents(0), groups, groups);
  step.include(mixed_in_groups(step, unite_windows(step, by_group, windows), groups, shape()[1]));
}

Tensor Conv2dNode::per_sample_grad(const SampleStep& step) {
  if (step.input() == 2) return step.summed(step.grad());
  const Tensor& grad = step.grad();
  const auto [samples, stride] = step.axis();
  const int64_t image = grad.numel() / grad.size(0);
  if (step.input() == 0 || stride % image != 0) return Node::per_sample_grad(step);
  // Each sample becomes groups of its own.
  const auto side_by_side = [&, count = samples, run = stride / image](const Tensor& x) {
    const Tensor runs = reshape(x, {-1, count, run, x.numel() / x.size(0)});
    return reshape(swapaxes(runs, 1, 2), {-1, count * x.size(1), x.size(2), x.size(3)})
        .contiguous();
  };
  Conv2dOptions grouped = options;
  grouped.groups *= samples;
  Shape filters = step.input_shape();
  filters[0] *= samples;
  const Tensor x = unpack(saved.first);
  const Strong strong = kernels::all_finite(x) ? Strong::Neither : Strong::First;
  return reshape(
      conv2d_grad(With::Weight, filters, side_by_side(grad), side_by_side(x), grouped, strong),
      Shape{samples} + step.input_shape());
}

}  // namespace tapegrad
