#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <vector>

#include "autograd/src/backward/backward_step.h"
#include "grad_ops/src/normalization/kernels/normalization_grad.h"
#include "ops/src/common/float_arrays.h"
#include "ops/src/normalization/nodes.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {
namespace {

using kernels::as_contiguous;
using enum NormalizationNode::Input;

struct Gradients {
  Tensor x;
  Tensor weight;
  Tensor bias;

  void send(BackwardStep& step) {
    step.send(kX, std::move(x));
    step.send(kWeight, std::move(weight));
    step.send(kBias, std::move(bias));
  }
};

struct Unpacked {
  Unpacked(NormalizationNode& node, BackwardStep& step)
      : x(node.unpack(node.saved.x)),
        statistics(node.unpack(node.saved.statistics)),
        weight(step.needs(kX) ? node.unpack_if_saved(node.saved.weight) : Tensor()) {}

  Tensor x;
  Tensor statistics;
  Tensor weight;
};

/// The gradients in recorded ops, for statistics taken over `axes`. Those of weight and bias are
/// yet to be summed.
Gradients recorded_gradients(const Tensor& x, const Tensor& weight, const Tensor& grad,
                             const Axes& axes, double eps) {
  const auto mean_of = [&](const Tensor& values) { return mean(values, axes, true); };
  const Tensor centred = x - mean_of(x);
  const Tensor scale = rsqrt(mean_of(square(centred)) + eps);
  const Tensor normalized = centred * scale;
  const Tensor normalized_grad = weight.defined() ? grad * weight : grad;
  return {(normalized_grad - mean_of(normalized_grad) -
           normalized * mean_of(normalized_grad * normalized)) *
              scale,
          grad * normalized, grad};
}

template <class T>
Gradients layer_norm_gradients(const Unpacked& in, const Shape& row, BackwardStep& step) {
  const Tensor x = as_contiguous(in.x);
  const Tensor weight = as_contiguous(in.weight);
  const Tensor grad = as_contiguous(step.grad());
  const int64_t length = row.numel();
  const int64_t rows = x.numel() / length;
  // Each block of rows sums the parameters' gradients on its own, and `send` sums over the blocks.
  constexpr int64_t kBlockRows = 64;
  const int64_t blocks = ceil_div(rows, kBlockRows);
  const auto sums_for = [&](int64_t input) {
    return step.needs(input) ? kernels::filled(Shape{blocks} + row, 0, x.dtype()) : Tensor();
  };
  Gradients out{step.needs(kX) ? allocate(x.shape(), x.dtype()) : Tensor(), sums_for(kWeight),
                sums_for(kBias)};
  const auto row_of = [&](const Tensor& values, int64_t position) {
    return values.defined() ? elements<T>(values) + position * length : nullptr;
  };
  const kernels::NormalizedRows<T> all{elements<T>(x), elements_or_null<T>(weight),
                                       elements<T>(in.statistics), rows, length};
  const auto kernel = kernels::NormalizationGradKernels<T>::best().layer_norm;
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
Gradients batch_norm_gradients(const Unpacked& in, bool training, BackwardStep& step) {
  const Tensor x = as_contiguous(in.x);
  const Tensor weight = as_contiguous(in.weight);
  const Tensor grad = as_contiguous(step.grad());
  const kernels::Channels channels = channels_of(x);
  const int64_t count = channels.count;
  const T* mean = elements<T>(in.statistics);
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
  if (!step.needs(kX)) return out;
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

void LayerNormNode::backward(BackwardStep& step) {
  const Unpacked in(*this, step);
  const Tensor& x = in.x;
  if (x.numel() == 0) return;
  if (thread_state.grad_enabled) {
    std::vector<int64_t> last_axes;
    for (int64_t axis = -axes; axis < 0; ++axis) last_axes.push_back(axis);
    return recorded_gradients(x, in.weight, step.grad(), last_axes, eps).send(step);
  }
  const Shape row = subshape(x.shape(), x.ndim() - axes, x.ndim());
  kernels::visit_float(x.dtype(),
                       [&]<class T>() { layer_norm_gradients<T>(in, row, step).send(step); });
}

void BatchNormNode::backward(BackwardStep& step) {
  const Unpacked in(*this, step);
  const Tensor& x = in.x;
  if (x.numel() == 0) return;
  if (!thread_state.grad_enabled) {
    return kernels::visit_float(
        x.dtype(), [&]<class T>() { batch_norm_gradients<T>(in, training, step).send(step); });
  }
  std::vector<int64_t> others = {0};
  for (int64_t axis = 2; axis < x.ndim(); ++axis) others.push_back(axis);
  const Shape column = Shape{x.size(1)} + filled_shape(x.ndim() - 2, 1);
  const Tensor weight = in.weight.defined() ? reshape(in.weight, column) : Tensor();
  const Tensor& grad = step.grad();
  Gradients out;
  if (training) {
    out = recorded_gradients(x, weight, grad, others, eps);
  } else {
    const Tensor scaled = grad * reshape(in.statistics[1], column);
    out = {weight.defined() ? scaled * weight : scaled,
           scaled * (x - reshape(in.statistics[0], column)), grad};
  }
  Gradients{out.x, sum(out.weight, others), sum(out.bias, others)}.send(step);
}

}  // namespace tapegrad
