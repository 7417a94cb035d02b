// The forward and per-sample rules of layer_norm and batch_norm.

#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <vector>

#include "autograd/src/upcalls.h"
#include "grad_ops/src/derivatives/sample_step.h"
#include "grad_ops/src/derivatives/strong_zeros.h"
#include "ops/src/common/operands.h"
#include "ops/src/common/scaling.h"
#include "ops/src/normalization/nodes.h"

namespace tapegrad {
namespace {

/// x less its mean and times its scale, in recorded ops.
struct Normalized {
  Tensor values;
  Tensor scale;
};

Normalized by_own_statistics(NormalizationNode& node, const Axes& axes) {
  const Tensor x = to_compute_dtype(node.unpack(node.saved.x), node.dtype());
  if (!node.was_quick) {
    const auto [values, scale, exponents] = standardized(x, axes, node.eps);
    return {values, times_power_of_two(scale, -exponents)};
  }
  // What is left of a rounded mean is the mean of the distances from it.
  const Tensor distances = x - mean(x, axes, true);
  const Tensor scale = rsqrt(var(distances, axes, {.keepdim = true}) + node.eps);
  return {(distances - mean(distances, axes, true)) * scale, scale};
}

/// Counted from the last, so that they hold for tangents too.
std::vector<int64_t> all_but_channels(int64_t rank) {
  std::vector<int64_t> axes = {-rank};
  for (int64_t axis = 2; axis < rank; ++axis) axes.push_back(axis - rank);
  return axes;
}

Normalized normalized_by(BatchNormNode& node) {
  if (node.training) return by_own_statistics(node, all_but_channels(node.shape().ndim()));
  const Tensor x = node.unpack(node.saved.x);
  const Tensor statistics = node.unpack(node.saved.statistics);
  const Tensor scale = per_channel(statistics[kernels::kScale], x);
  return {(x - per_channel(statistics[kernels::kMean], x)) * scale, scale};
}

/// `axes` are those of the statistics that x gave, if it gave them. The parameters broadcast once
/// they have `parameter_shape`.
void add_normalization_tangents(NormalizationNode& node, ForwardStep& step,
                                const Normalized& normalized, const std::vector<int64_t>& axes,
                                const Shape& parameter_shape) {
  using enum NormalizationNode::Input;
  const Strong strong = strong_zeros(step);
  if (step.has(kX)) {
    Tensor moved = to_compute_dtype(step.take(kX), node.dtype());
    if (!axes.empty()) {
      const Tensor along = mean(times(moved, normalized.values, strong), axes, true);
      moved = upcalls::add_reusing(times(-along, normalized.values, strong),
                                   moved - mean(moved, axes, true));
    }
    moved = times(std::move(moved), normalized.scale, strong);
    const Tensor weight = node.unpack_if_saved(node.saved.weight);
    step.add(weight.defined() ? times(std::move(moved), reshape(weight, parameter_shape), strong)
                              : moved);
  }
  const auto of = [&](int input) {
    return reshape(step.tangents(input), step.batched(parameter_shape));
  };
  if (step.has(kWeight)) step.add(times(of(kWeight), normalized.values, strong));
  if (step.has(kBias)) step.add(of(kBias));
}

Shape channel_shape(const Shape& x) {
  Shape shape = filled_shape(x.ndim(), 1);
  shape[1] = x[1];
  return shape;
}

}  // namespace

void LayerNormNode::jvp(ForwardStep& step) {
  const std::vector<int64_t> last = layer_norm_axes(axes);
  Shape row = shape();
  std::fill(row.begin(), row.end() - axes, 1);
  add_normalization_tangents(*this, step, by_own_statistics(*this, last), last, row);
}

Coupling LayerNormNode::coupling(int64_t input, const Shape& operand) const {
  if (input != kX) return Coupling().align(operand, shape());
  return Coupling::along(AxisSet(layer_norm_axes(axes), operand), operand, operand);
}

Tensor LayerNormNode::per_sample_grad(const SampleStep& step) {
  if (step.input() == kX) return Node::per_sample_grad(step);
  if (step.input() == kBias) return step.summed(step.grad());
  return step.summed(
      times(step.grad(), by_own_statistics(*this, layer_norm_axes(axes)).values, Strong::First));
}

void BatchNormNode::jvp(ForwardStep& step) {
  add_normalization_tangents(*this, step, normalized_by(*this),
                             training ? all_but_channels(shape().ndim()) : std::vector<int64_t>(),
                             channel_shape(shape()));
}

Coupling BatchNormNode::coupling(int64_t input, const Shape& operand) const {
  if (input != kX) return Coupling().align(channel_shape(shape()), shape());
  return Coupling::along(training ? AxisSet(all_but_channels(operand.ndim()), operand) : AxisSet(),
                         operand, operand);
}

Tensor BatchNormNode::per_sample_grad(const SampleStep& step) {
  if (step.input() == kX) return Node::per_sample_grad(step);
  if (step.input() == kBias) return step.summed(step.grad());
  return step.summed(times(step.grad(), normalized_by(*this).values, Strong::First));
}

}  // namespace tapegrad
