#include <tapegrad/creation.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <atomic>
#include <numeric>
#include <optional>
#include <vector>

#include "autograd/src/backward/backward_step.h"
#include "grad_ops/src/derivatives/strong_zeros.h"
#include "grad_ops/src/normalization/kernels/normalization_grad.h"
#include "ops/src/common/float_arrays.h"
#include "ops/src/common/operands.h"
#include "ops/src/common/scaling.h"
#include "ops/src/normalization/nodes.h"
#include "ops/src/reductions/kernels/reduce.h"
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
Tensor projected(const Tensor& grad, const Tensor& normalized, const Axes& axes, bool centres) {
  return (centres ? grad - mean(grad, axes, true) : grad) -
         normalized * mean(grad * normalized, axes, true);
}

/// The gradients in recorded ops, for statistics taken over `axes`. Those of weight and bias are
/// yet to be summed. `centre` is near the mean, or undefined for the careful way.
Gradients recorded_gradients(const Tensor& x, const Tensor& centre, const Tensor& weight,
                             const Tensor& grad, const Axes& axes, double eps, Strong strong,
                             bool centres = true) {
  if (centre.defined() && kernels::is_moderate(weight, 3)) {
    const Tensor distances = centres ? x - centre : x;
    const Tensor centred = centres ? distances - mean(distances, axes, true) : x;
    const Tensor scale = rsqrt(
        (centres ? var(distances, axes, {.keepdim = true}) : mean(square(x), axes, true)) + eps);
    const Tensor normalized = centred * scale;
    const Tensor x_grad =
        projected(weight.defined() ? grad * weight : grad, normalized, axes, centres) * scale;
    if (kernels::all_finite(x_grad)) return {x_grad, grad * normalized, grad};
  }
  // A slice without gradient may hold anything.
  const Tensor counted = where(all(grad == 0, axes, true) & ~isfinite(x), 0, x);
  const auto [normalized, scale, exponents] = standardized(counted, axes, eps, centres);
  Scaled inner = scaled_slices(grad, axes);
  if (weight.defined()) {
    const Scaled factor = scaled_slices(broadcast_to(weight, x.shape()), axes);
    inner = {times(inner.values, factor.values, strong), inner.exponents + factor.exponents};
  }
  return {times_power_of_two(projected(inner.values, normalized, axes, centres) * scale,
                             inner.exponents - exponents),
          grad * normalized, grad};
}

/// Sums [blocks, count, lanes] to a `shape` of `count` elements.
Tensor sum_of_blocks(const Tensor& parts, const Shape& shape) {
  Tensor out = allocate(shape, parts.dtype());
  AxisSet others;
  others.insert(0);
  others.insert(2);
  kernels::reduce_axes(out, parts, others, kernels::ReduceOp::Sum);
  return out;
}

/// Writes the mean over each channel of `grad`, and of `grad * (x - centre)`.
template <class T>
void mean_gradients(T* plain, T* weighted, const Tensor& x, const Tensor& grad, const T* centre,
                    const kernels::SliceSets& channels) {
  const kernels::Bands bands(x, channels.slices, dtype_of<T>, kernels::Bands::Cut::Pieces);
  const int64_t slices = channels.slices.count();
  const int64_t count = bands.pieces() * slices;
  const Scratch<T> parts(2 * count);
  const auto kernel = kernels::NormalizationGradKernels<T>::best().sum_gradients;
  bands.run<T>({}, grad, 0.04 * sizeof(T), [&](const kernels::Band<T>& band) {
    T room[kernels::BandShape::kMostSlices];
    T* sums = parts.data() + band.piece * slices + band.first;
    kernel(band, channels.values_in(band, centre, room), sums, sums + count);
  });
  const int64_t samples = x.numel() / channels.count;
  const T* part = parts.data();
  for (T* means : {plain, weighted}) {
    PoolVector<double> totals(channels.count);
    for (const T* end = part + count; part != end; part += channels.count * channels.run) {
      for (int64_t i = 0; i < channels.run; ++i) {
        for (int64_t c = 0; c < channels.count; ++c) totals[c] += part[c * channels.run + i];
      }
    }
    for (const double total : totals)
      *means++ = static_cast<T>(total / static_cast<double>(samples));
  }
}

/// Nothing if the quick way is not good enough, here and in the next.
template <class T>
std::optional<Gradients> layer_norm_gradients(const Unpacked& in, const Shape& row, bool centres,
                                              BackwardStep& step) {
  const Tensor& x = in.x;
  const Tensor weight = as_contiguous(in.weight);
  const int64_t length = row.numel();
  const int64_t rows = x.numel() / length;
  kernels::Bands bands(x, {rows, length, 1}, dtype_of<T>);
  // Each block of rows sums the parameters' gradients on its own, in each lane of its groups.
  const int64_t width = bands.width();
  const int64_t block = bands.keep_together(64 * width);
  const auto sums_for = [&](int64_t input) {
    return step.needs(input)
               ? kernels::filled({ceil_div(rows, block), length, width}, 0, dtype_of<T>)
               : Tensor();
  };
  Gradients out{step.needs(kX) ? allocate(x.shape(), x.dtype()) : Tensor(), sums_for(kWeight),
                sums_for(kBias)};
  const auto kernel = kernels::NormalizationGradKernels<T>::best().layer_norm;
  std::atomic<bool> fits = true;
  bands.run<T>(out.x, step.grad(), 0.1 * sizeof(T), [&](const kernels::Band<T>& band) {
    const auto own = [&](const Tensor& sums) {
      return sums.defined() ? elements<T>(sums) + band.first / block * length * width : nullptr;
    };
    if (!kernel(band,
                kernels::Statistics<const T>::in(elements<T>(in.statistics), rows, band.first),
                elements_or_null<T>(weight), own(out.weight), own(out.bias), centres)) {
      fits = false;
    }
  });
  for (Tensor* sums : {&out.weight, &out.bias}) {
    if (!sums->defined()) continue;
    *sums = sum_of_blocks(*sums, row);
    if (!kernels::all_finite(*sums)) return std::nullopt;
  }
  return fits ? std::optional(std::move(out)) : std::nullopt;
}

template <class T>
void average_runs(PoolVector<T>& values, int64_t run) {
  for (auto first = values.begin(); run > 1 && first != values.end(); first += run) {
    std::fill_n(
        first, run,
        static_cast<T>(std::accumulate(first, first + run, 0.0) / static_cast<double>(run)));
  }
}

/// Each `run` of channels shares statistics that x gave. It is 0 if they were given instead.
template <class T>
std::optional<Gradients> channel_gradients(const Unpacked& in, const kernels::SliceSets& channels,
                                           int64_t run, BackwardStep& step) {
  const Tensor x = as_contiguous(in.x);
  const Tensor weight = as_contiguous(in.weight);
  const Tensor& grad = step.grad();
  const int64_t count = channels.count;
  const T* mean = elements<T>(in.statistics);
  const T* scale = mean + kScale * count;
  const T* residue = mean + kResidue * count;
  PoolVector<T> shift(count);
  PoolVector<T> slope(count);
  PoolVector<T> factor(count);
  mean_gradients(shift.data(), slope.data(), x, grad, mean, channels);
  Gradients out{{}, allocate({count}, dtype_of<T>), allocate({count}, dtype_of<T>)};
  const auto samples = static_cast<T>(x.numel()) / static_cast<T>(count);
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
  for (int64_t c = 0; c < count; ++c) shift[c] = -shift[c] * factor[c];
  average_runs(slope, run);
  average_runs(shift, run);
  for (int64_t c = 0; c < count; ++c) shift[c] -= residue[c] * slope[c];
  if (!kernels::is_within(slope.data(), count, kernels::moderate(x.dtype(), 1)) ||
      !kernels::is_within(shift.data(), count, {})) {
    return std::nullopt;
  }
  if (!step.needs(kX)) return out;
  out.x = allocate(x.shape(), x.dtype());
  if (run > 0) {
    kernels::apply_affine<T>(out.x, x, grad, channels,
                             {mean, slope.data(), shift.data(), factor.data()});
  } else {
    const PoolVector<T> zeros(count);
    kernels::apply_affine<T>(out.x, grad, {}, channels,
                             {zeros.data(), factor.data(), zeros.data()});
  }
  return out;
}

template <class T>
std::optional<Gradients> group_norm_gradients(Unpacked in, BackwardStep& step) {
  in.statistics = statistics_of_planes(in.statistics, in.x);
  in.weight = parameter_of_planes(in.weight, in.x);
  std::optional<Gradients> out = channel_gradients<T>(in, planes_of(in.x), in.x.size(2), step);
  if (!out) return out;
  // Sending them sums over the samples.
  for (Tensor* each : {&out->weight, &out->bias}) {
    *each = kernels::reshaped_alias(*each, subshape(in.x.shape(), 0, 3) + Shape{1});
  }
  return out;
}

}  // namespace

void LayerNormNode::backward(BackwardStep& step) {
  const Unpacked in(*this, step);
  const Tensor& x = in.x;
  if (x.numel() == 0) return;
  const Shape row = subshape(x.shape(), x.ndim() - axes, x.ndim());
  const bool centres = op != RowNorm::Rms;
  Tensor centre;
  if (was_quick && thread_state.grad_enabled) {
    centre = reshape(in.statistics[kMean],
                     subshape(x.shape(), 0, x.ndim() - axes) + filled_shape(axes, 1));
  } else if (was_quick) {
    std::optional<Gradients> quick = kernels::visit_float(compute_dtype(dtype()), [&]<class T>() {
      return op == RowNorm::Group ? group_norm_gradients<T>(in, step)
                                  : layer_norm_gradients<T>(in, row, centres, step);
    });
    if (quick) return quick->send(step);
  }
  recorded_gradients(to_compute_dtype(x, dtype()), centre, in.weight,
                     to_compute_dtype(step.grad(), dtype()), layer_norm_axes(axes), eps,
                     strong_zeros(step), centres)
      .send(step);
}

void BatchNormNode::backward(BackwardStep& step) {
  const Unpacked in(*this, step);
  if (in.x.numel() == 0) return;
  if (was_quick && !thread_state.grad_enabled) {
    std::optional<Gradients> quick = kernels::visit_float(compute_dtype(dtype()), [&]<class T>() {
      return channel_gradients<T>(in, channels_of(in.x), training ? 1 : 0, step);
    });
    if (quick) return quick->send(step);
  }
  const Tensor x = to_compute_dtype(in.x, dtype());
  const Tensor grad = to_compute_dtype(step.grad(), dtype());
  const bool careful =
      !was_quick || !thread_state.grad_enabled ||
      (!training && !kernels::is_within(grad, {.most = kernels::moderate(x.dtype(), 4).most}));
  const std::vector<int64_t> others = batch_norm_axes(x);
  const Tensor weight = per_channel(in.weight, x);
  const Tensor centre = per_channel(in.statistics[kMean], x);
  Gradients out;
  if (training) {
    out = recorded_gradients(x, careful ? Tensor() : centre, weight, grad, others, eps,
                             strong_zeros(step));
  } else if (careful) {
    const Tensor scale = per_channel(in.statistics[kScale], x);
    const Scaled factor =
        scaled_slices(weight.defined() ? weight : ones_like(scale), std::vector<int64_t>());
    const Scaled a = scaled_slices(grad, others);
    const Tensor distances = widest(x) - centre;
    const Scaled b = scaled_slices(
        step.strong_zero() ? where((grad == 0) & ~isfinite(x), 0, distances) : distances, others);
    out = {times_power_of_two(grad * (factor.values * scale), factor.exponents),
           times_power_of_two(sum(a.values * b.values, others, true) * scale,
                              a.exponents + b.exponents),
           grad};
  } else {
    const Tensor scaled = grad * per_channel(in.statistics[kScale], x);
    out = {weight.defined() ? scaled * weight : scaled,
           times(scaled, x - centre, strong_zeros(step)), grad};
  }
  Gradients{out.x, sum(out.weight, others), sum(out.bias, others)}.send(step);
}

}  // namespace tapegrad
