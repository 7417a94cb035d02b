// The forward and per-sample rules of the normalisations. But for the weight, each has a
// symmetric Jacobian by x, so its backward kernel gives tangents too.

#include <tapegrad/arrays.h>
#include <tapegrad/maths.h>
#include <tapegrad/normalization.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <vector>

#include "autograd/src/tape/record.h"
#include "grad_ops/src/derivatives/per_sample/sample_step.h"
#include "grad_ops/src/derivatives/strong_zeros.h"
#include "ops/src/normalization/nodes.h"

namespace tapegrad {
namespace {

/// The op without its weight and bias, on any x that ends in its rows.
Tensor normalized_by(const LayerNormNode& node, const Tensor& x) {
  const Shape row = subshape(x.shape(), x.ndim() - node.axes, x.ndim());
  if (node.op == RowNorm::Rms) return rms_norm(x.to(node.dtype()), row, {}, {.eps = node.eps});
  return layer_norm(x.to(node.dtype()), row, {}, {}, {.eps = node.eps});
}

Tensor normalized_by(BatchNormNode& node) {
  const Tensor x = node.unpack(node.saved.x).to(node.dtype());
  if (node.training) return batch_norm(x, {}, {}, {}, {}, {.training = true, .eps = node.eps});
  const Tensor statistics = node.unpack(node.saved.statistics);
  return (x - per_channel(statistics[kernels::kMean], x)) *
         per_channel(statistics[kernels::kScale], x);
}

/// The parameters broadcast once they have `parameter_shape`.
void add_parameter_tangents(ForwardStep& step, const Shape& parameter_shape,
                            FunctionRef<Tensor()> normalized) {
  using enum NormalizationNode::Input;
  const auto of = [&](int input) {
    return reshape(step.tangents(input), step.batched(parameter_shape));
  };
  if (step.has(kWeight)) step.add(times(of(kWeight), normalized(), strong_zeros(step)));
  if (step.has(kBias)) step.add(of(kBias));
}

Shape channel_shape(const Shape& x) {
  Shape shape = filled_shape(x.ndim(), 1);
  shape[1] = x[1];
  return shape;
}

}  // namespace

void LayerNormNode::jvp(ForwardStep& step) {
  const Tensor x = unpack(saved.x);
  if (step.has(kX)) {
    const Edge of_batch = [&] {
      const Tensor rows = broadcast_view(x, step.shape());
      const ScopedValue recording(thread_state.grad_enabled, true);
      return edge_of(
          normalized_by(*this, is_tracked(rows) ? rows : rows.detach().requires_grad_()));
    }();
    Tensor moved = run_backward(*of_batch, step.take_aligned(kX), {kX, step.shape(), dtype()},
                                step.is_careful());
    const Tensor weight = unpack_if_saved(saved.weight);
    step.add(weight.defined() ? times(std::move(moved), weight, strong_zeros(step)) : moved);
  }
  Shape row = shape();
  if (op == RowNorm::Group) {
    row[0] = row[-1] = 1;
  } else {
    std::fill(row.begin(), row.end() - axes, 1);
  }
  add_parameter_tangents(step, row, [&] { return normalized_by(*this, x); });
}

Coupling LayerNormNode::coupling(int64_t input, const Shape& operand) const {
  if (input != kX) return Coupling().align(operand, shape());
  return Coupling::along(AxisSet(layer_norm_axes(axes), operand), operand, operand);
}

Tensor LayerNormNode::per_sample_grad(const SampleStep& step) {
  if (step.input() == kX) return Node::per_sample_grad(step);
  if (step.input() == kBias) return step.summed(step.grad());
  return step.summed(times(step.grad(), normalized_by(*this, unpack(saved.x)), Strong::First));
}

void BatchNormNode::jvp(ForwardStep& step) {
  if (step.has(kX)) {
    std::vector<Tensor> rows = unbind(step.take_aligned(kX));
    for (Tensor& row : rows)
      row = run_backward(*this, std::move(row), {kX, shape(), dtype()}, step.is_careful());
    step.add(rows.size() == 1 ? unsqueeze(rows[0], 0) : stack(rows));
  }
  add_parameter_tangents(step, channel_shape(shape()), [&] { return normalized_by(*this); });
}

Coupling BatchNormNode::coupling(int64_t input, const Shape& operand) const {
  if (input != kX) return Coupling().align(channel_shape(shape()), shape());
  AxisSet mixed;
  for (int64_t axis = 0; training && axis < operand.ndim(); ++axis) {
    if (axis != 1) mixed.insert(axis);
  }
  return Coupling::along(mixed, operand, operand);
}

Tensor BatchNormNode::per_sample_grad(const SampleStep& step) {
  if (step.input() == kX) return Node::per_sample_grad(step);
  if (step.input() == kBias) return step.summed(step.grad());
  return step.summed(times(step.grad(), normalized_by(*this), Strong::First));
}

}  // namespace tapegrad
