#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <vector>

#include "autograd/src/backward/backward_step.h"
#include "ops/src/common/float_arrays.h"
#include "ops/src/normalization/nodes.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {
namespace {

using kernels::elements_or_null;
using kernels::packed;

struct Gradients {
  Tensor x;
  Tensor weight;
  Tensor bias;

  void send(BackwardStep& step) {
    step.send(0, std::move(x));
    step.send(1, std::move(weight));
    step.send(2, std::move(bias));
  }
};

struct SavedOperands {
  SavedOperands(NormalizationNode& node, BackwardStep& step)
      : x(step.saved(NormalizationNode::kInput)),
        statistics(step.saved(NormalizationNode::kStatistics)) {
    if (node.saved()[NormalizationNode::kWeight].is_held() && step.needs(0)) {
      weight = step.saved(NormalizationNode::kWeight);
    }
  }

  Tensor x;
  Tensor statistics;
  Tensor weight;
};

/// In recorded ops, for statistics taken over `axes`. Those of weight and bias are yet to be
/// summed.
Gradients recorded_gradients(const Tensor& x, const Tensor& weight, const Tensor& grad,
                             const Axes& axes, double eps) {
  const auto level = [&](const Tensor& values) { return mean(values, axes, true); };
  const Tensor centred = x - level(x);
  const Tensor scale = rsqrt(level(square(centred)) + eps);
  const Tensor normal = centred * scale;
  const Tensor of_normal = weight.defined() ? grad * weight : grad;
  return {(of_normal - level(of_normal) - normal * level(of_normal * normal)) * scale,
          grad * normal, grad};
}

template <class T>
Gradients layer_norm_gradients(const SavedOperands& saved, const Shape& row, BackwardStep& step) {
  const Tensor x = packed(saved.x);
  const Tensor weight = packed(saved.weight);
  const Tensor grad = packed(step.grad());
  const int64_t length = row.numel();
  const int64_t rows = x.numel() / length;
  // Each block of rows sums the parameters' gradients on its own, and `send` joins the blocks.
  constexpr int64_t kBlockRows = 64;
  const int64_t blocks = ceil_div(rows, kBlockRows);
  const auto sums_for = [&](int64_t input) {
    return step.needs(input) ? kernels::filled(Shape{blocks} + row, 0, x.dtype()) : Tensor();
  };
  Gradients out{step.needs(0) ? allocate(x.shape(), x.dtype()) : Tensor(), sums_for(1),
                sums_for(2)};
  const auto row_of = [&](const Tensor& values, int64_t position) {
    return values.defined() ? elements<T>(values) + position * length : nullptr;
  };
  const kernels::NormalizedRows<T> all{elements<T>(x), elements_or_null<T>(weight),
                                       elements<T>(saved.statistics), rows, length};
  const auto kernel = kernels::NormalizationKernels<T>::best().layer_norm_grad;
  const int64_t band = layer_norm_band(length);
  const double each = kBlockRows * (20 + 0.5 * static_cast<double>(length));
  split_work(blocks, each, [&](int64_t block, int64_t last) {
    for (; block < last; ++block) {
      const int64_t end = std::min(rows, (block + 1) * kBlockRows);
      for (int64_t at = block * kBlockRows; at < end; at += band) {
        kernel(row_of(out.x, at), row_of(out.weight, block), row_of(out.bias, block),
               all.part(at, std::min(band, end - at)), row_of(grad, at));
      }
    }
  });
  return out;
}

template <class T>
Gradients batch_norm_gradients(const SavedOperands& saved, bool training, BackwardStep& step) {
  const Tensor x = packed(saved.x);
  const Tensor weight = packed(saved.weight);
  const Tensor grad = packed(step.grad());
  const kernels::Channels channels = channels_of(x);
  const int64_t count = channels.count;
  const T* mean = elements<T>(saved.statistics);
  const T* scale = mean + count;
  const PoolVector<T> zeros(count);
  PoolVector<T> shift(count);
  PoolVector<T> slope(count);
  PoolVector<T> factor(count);
  kernels::channel_moments<T>(shift.data(), slope.data(),
                              {elements<T>(grad), zeros.data(), elements<T>(x), mean}, channels);
  Gradients out{{}, allocate({count}, x.dtype()), allocate({count}, x.dtype())};
  const auto samples = static_cast<T>(channels.samples * channels.plane);
  for (int64_t c = 0; c < count; ++c) {
    elements<T>(out.weight)[c] = slope[c] * scale[c] * samples;
    elements<T>(out.bias)[c] = shift[c] * samples;
    factor[c] = weight.defined() ? scale[c] * elements<T>(weight)[c] : scale[c];
    shift[c] *= -factor[c];
    slope[c] *= -factor[c] * scale[c] * scale[c];
  }
  if (!step.needs(0)) return out;
  out.x = allocate(x.shape(), x.dtype());
  using Affine = kernels::Affine<T>;
  kernels::channel_affine(
      elements<T>(out.x),
      training ? Affine{elements<T>(x), mean, slope.data(), shift.data(), elements<T>(grad),
                        factor.data()}
               : Affine{elements<T>(grad), zeros.data(), factor.data(), zeros.data()},
      channels);
  return out;
}

}  // namespace

void LayerNormBackward::backward(BackwardStep& step) {
  const SavedOperands saved(*this, step);
  const Tensor& x = saved.x;
  if (x.numel() == 0) return;
  if (thread_state.grad_enabled) {
    std::vector<int64_t> last_axes;
    for (int64_t axis = -axes; axis < 0; ++axis) last_axes.push_back(axis);
    return recorded_gradients(x, saved.weight, step.grad(), last_axes, eps).send(step);
  }
  const Shape row = subshape(x.shape(), x.ndim() - axes, x.ndim());
  kernels::visit_float(x.dtype(),
                       [&]<class T>() { layer_norm_gradients<T>(saved, row, step).send(step); });
}

void BatchNormBackward::backward(BackwardStep& step) {
  const SavedOperands saved(*this, step);
  const Tensor& x = saved.x;
  if (x.numel() == 0) return;
  if (!thread_state.grad_enabled) {
    return kernels::visit_float(
        x.dtype(), [&]<class T>() { batch_norm_gradients<T>(saved, training, step).send(step); });
  }
  std::vector<int64_t> others = {0};
  for (int64_t axis = 2; axis < x.ndim(); ++axis) others.push_back(axis);
  const Shape column = Shape{x.size(1)} + filled_shape(x.ndim() - 2, 1);
  const Tensor weight = saved.weight.defined() ? reshape(saved.weight, column) : Tensor();
  const Tensor& grad = step.grad();
  Gradients out;
  if (training) {
    out = recorded_gradients(x, weight, grad, others, eps);
  } else {
    const Tensor scaled = grad * reshape(saved.statistics[1], column);
    out = {weight.defined() ? scaled * weight : scaled,
           scaled * (x - reshape(saved.statistics[0], column)), grad};
  }
  Gradients{out.x, sum(out.weight, others), sum(out.bias, others)}.send(step);
}

}  // namespace tapegrad
