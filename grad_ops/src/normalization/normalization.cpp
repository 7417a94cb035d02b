#include <tapegrad/creation.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <vector>

#include "autograd/src/backward/backward_step.h"
#include "grad_ops/src/normalization/kernels/normalization_grad.h"
#include "ops/src/common/float_arrays.h"
#include "ops/src/common/scaling.h"
#include "ops/src/normalization/nodes.h"
#include "tensor/src/loops/magnitudes.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {
namespace {

using kernels::as_contiguous;
using enum NormalizationNode::Input;
using kernels::kMean, kernels::kResidue, kernels::kScale;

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

/// The gradient of x but for its scale, from that of the normalised values.
Tensor projected(const Tensor& grad, const Tensor& normalized, const Axes& axes) {
  return grad - mean(grad, axes, true) - normalized * mean(grad * normalized, axes, true);
}

/// The gradients in recorded ops, for statistics taken over `axes`. Those of weight and bias are
/// yet to be summed. `centre` is near the mean, or undefined for the careful way.
Gradients recorded_gradients(const Tensor& x, const Tensor& centre, const Tensor& weight,
                             const Tensor& grad, const Axes& axes, double eps) {
  if (centre.defined() && kernels::is_moderate(weight, 3)) {
    const Tensor distances = x - centre;
    const Tensor centred = distances - mean(distances, axes, true);
    const Tensor scale = rsqrt(var(distances, axes, {.keepdim = true}) + eps);
    const Tensor normalized = centred * scale;
    const Tensor x_grad =
        projected(weight.defined() ? grad * weight : grad, normalized, axes) * scale;
    if (kernels::all_finite(x_grad)) return {x_grad, grad * normalized, grad};
  }
  // A slice without gradient may hold anything.
  const Tensor counted = where(all(grad == 0, axes, true) & ~isfinite(x), 0, x);
  const auto [normalized, scale, exponents] = standardized(counted, axes, eps);
  Scaled inner = scaled_slices(grad, axes);
  if (weight.defined()) {
    const Scaled factor = scaled_slices(broadcast_to(weight, x.shape()), axes);
    inner = {inner.values * factor.values, inner.exponents + factor.exponents};
  }
  return {times_power_of_two(projected(inner.values, normalized, axes) * scale,
                             inner.exponents - exponents),
          grad * normalized, grad};
}

/// Nothing if the quick way is not good enough, here and in the next.
template <class T>
std::optional<Gradients> layer_norm_gradients(const Unpacked& in, const Shape& row,
                                              BackwardStep& step) {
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
  std::atomic<bool> fits = true;
  split_work(blocks, each, [&](int64_t block, int64_t last) {
    for (; block < last; ++block) {
      const int64_t end = std::min(rows, (block + 1) * kBlockRows);
      for (int64_t at = block * kBlockRows; at < end; at += band) {
        if (!kernel(row_of(out.x, at), row_of(out.weight, block), row_of(out.bias, block),
                    all.part(at, std::min(band, end - at)), row_of(grad, at))) {
          fits = false;
        }
      }
    }
  });
  for (const Tensor* sums : {&out.weight, &out.bias}) {
    if (sums->defined() && !kernels::all_finite(*sums)) return std::nullopt;
  }
  return fits ? std::optional(std::move(out)) : std::nullopt;
}

template <class T>
std::optional<Gradients> batch_norm_gradients(const Unpacked& in, bool training,
                                              BackwardStep& step) {
  const Tensor x = as_contiguous(in.x);
  const Tensor weight = as_contiguous(in.weight);
  const Tensor grad = as_contiguous(step.grad());
  const kernels::Channels channels = channels_of(x);
  const int64_t count = channels.count;
  const T* mean = elements<T>(in.statistics);
  const T* scale = mean + kScale * count;
  const T* residue = mean + kResidue * count;
  const PoolVector<T> zeros(count);
  PoolVector<T> shift(count);
  PoolVector<T> slope(count);
  PoolVector<T> factor(count);
  kernels::channel_moments<T>(shift.data(), slope.data(),
                              {elements<T>(grad), zeros.data(), elements<T>(x), mean}, channels);
  Gradients out{{}, allocate({count}, x.dtype()), allocate({count}, x.dtype())};
  const auto samples = static_cast<T>(channels.samples * channels.plane);
  // The scales and the weights have passed the forward's tests.
  const kernels::Magnitudes moderate = kernels::moderate(x.dtype(), 2);
  if (!kernels::is_within(shift.data(), count, moderate) ||
      !kernels::is_within(slope.data(), count, moderate)) {
    return std::nullopt;
  }
  T* weight_grad = elements<T>(out.weight);
  T* bias_grad = elements<T>(out.bias);
  const T* weights = elements_or_null<T>(weight);
  // Short loops, which the compiler vectorises.
  for (int64_t c = 0; c < count; ++c) slope[c] = (slope[c] - residue[c] * shift[c]) * scale[c];
  for (int64_t c = 0; c < count; ++c) weight_grad[c] = slope[c] * samples;
  for (int64_t c = 0; c < count; ++c) bias_grad[c] = shift[c] * samples;
  for (int64_t c = 0; c < count; ++c)
    factor[c] = weights != nullptr ? scale[c] * weights[c] : scale[c];
  for (int64_t c = 0; c < count; ++c) slope[c] = -slope[c] * factor[c] * scale[c];
  for (int64_t c = 0; c < count; ++c) shift[c] = -shift[c] * factor[c] - residue[c] * slope[c];
  if (!kernels::is_within(slope.data(), count, kernels::moderate(x.dtype(), 1)) ||
      !kernels::is_within(shift.data(), count, {})) {
    return std::nullopt;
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
  const Shape row = subshape(x.shape(), x.ndim() - axes, x.ndim());
  Tensor centre;
  if (was_quick && thread_state.grad_enabled) {
    centre = reshape(in.statistics[{Slice(), kMean}],
                     subshape(x.shape(), 0, x.ndim() - axes) + filled_shape(axes, 1));
  } else if (was_quick) {
    std::optional<Gradients> quick = kernels::visit_float(
        x.dtype(), [&]<class T>() { return layer_norm_gradients<T>(in, row, step); });
    if (quick) return quick->send(step);
  }
  recorded_gradients(x, centre, in.weight, step.grad(), layer_norm_axes(axes), eps).send(step);
}

void BatchNormNode::backward(BackwardStep& step) {
  const Unpacked in(*this, step);
  const Tensor& x = in.x;
  if (x.numel() == 0) return;
  if (was_quick && !thread_state.grad_enabled) {
    std::optional<Gradients> quick = kernels::visit_float(
        x.dtype(), [&]<class T>() { return batch_norm_gradients<T>(in, training, step); });
    if (quick) return quick->send(step);
  }
  const bool careful =
      !was_quick || !thread_state.grad_enabled ||
      (!training &&
       !kernels::is_within(step.grad(), {.most = kernels::moderate(x.dtype(), 4).most}));
  const std::vector<int64_t> others = batch_norm_axes(x);
  const Tensor weight = per_channel(in.weight, x);
  const Tensor centre = per_channel(in.statistics[kMean], x);
  const Tensor& grad = step.grad();
  Gradients out;
  if (training) {
    out = recorded_gradients(x, careful ? Tensor() : centre, weight, grad, others, eps);
  } else if (careful) {
    const Tensor scale = per_channel(in.statistics[kScale], x);
    const Scaled factor =
        scaled_slices(weight.defined() ? weight : ones_like(scale), std::vector<int64_t>());
    const Scaled a = scaled_slices(grad, others);
    const Scaled b = scaled_slices(widest(x) - centre, others);
    out = {times_power_of_two(grad * (factor.values * scale), factor.exponents),
           times_power_of_two(sum(a.values * b.values, others, true) * scale,
                              a.exponents + b.exponents),
           grad};
  } else {
    const Tensor scaled = grad * per_channel(in.statistics[kScale], x);
    out = {weight.defined() ? scaled * weight : scaled, scaled * (x - centre), grad};
  }
  Gradients{out.x, sum(out.weight, others), sum(out.bias, others)}.send(step);
}

}  // namespace tapegrad
