#include <tapegrad/creation.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/softmax.h>
#include <tapegrad/views.h>

#include <atomic>
#include <cmath>
#include <limits>

#include "autograd/src/backward/backward_step.h"
#include "grad_ops/src/derivatives/strong_zeros.h"
#include "grad_ops/src/softmax/kernels/softmax_grad.h"
#include "ops/src/common/float_arrays.h"
#include "ops/src/common/scaling.h"
#include "ops/src/softmax/nodes.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {
namespace {

using kernels::Band;
using kernels::Bands;
using kernels::kSoftmaxNanoseconds;

/// `saved` is what the node saved. The result is undefined if the kernel gives up.
template <class T>
Tensor fused_softmax_grad(const Tensor& saved, const Tensor& grad, SoftmaxNode& node) {
  Tensor out = allocate(saved.shape(), node.edges()[0]->dtype());
  if (out.numel() == 0) return out;
  const auto forward = kernels::SoftmaxKernels<T>::best();
  const auto backward = kernels::SoftmaxGradKernels<T>::best();
  const bool recomputes = !node.saved.result.was_saved();
  std::atomic<bool> safe = true;
  Bands(saved, kernels::slices_of(out.shape(), node.axis, node.axis + 1), dtype_of<T>)
      .run<T>(out, grad, kSoftmaxNanoseconds<T>, [&](Band<T> band) {
        if (recomputes) {
          (node.logarithmic ? forward.log_softmax : forward.softmax)(band);
          band.x = band.out;
        }
        if (!(node.logarithmic ? backward.log_softmax : backward.softmax)(band)) safe = false;
      });
  return safe ? out : Tensor();
}

/// The `gradient` of a softmax's input, with that of a `kDominantShare` taken from the others, in
/// recorded ops.
Tensor with_dominant_settled(const Tensor& gradient, const Tensor& shares, int64_t axis) {
  if (kernels::is_within(shares, {.most = kernels::kDominantShare})) return gradient;
  const Tensor dominates = shares > kernels::kDominantShare;
  return where(dominates, 0 - sum(where(dominates, 0, gradient), axis, true), gradient);
}

Tensor recorded_softmax_grad(const Tensor& y, const Tensor& grad, int64_t axis, bool logarithmic) {
  const Tensor shares = logarithmic ? exp(y) : y;
  return with_dominant_settled(
      logarithmic ? grad - shares * sum(grad, axis, true) : y * (grad - sum(grad * y, axis, true)),
      shares, axis);
}

template <class T>
Tensor fused_cross_entropy_grad(const Tensor& logits, const int64_t* labels, const T* sums,
                                const T* grad, const CrossEntropyNode& node) {
  Tensor out = allocate(logits.shape(), logits.dtype());
  if (out.numel() == 0) return out;
  const auto kernel = kernels::SoftmaxGradKernels<T>::best().scaled_exponentials;
  const int64_t axis = class_axis_of(logits);
  const kernels::Slices samples = kernels::slices_of(out.shape(), axis, axis + 1);
  // The target of each class but the label, and of all those together.
  const auto each_other = static_cast<T>(node.smoothing / static_cast<double>(samples.length));
  const T all_others = each_other * static_cast<T>(samples.length - 1);
  const auto of_band = [&](const Band<T>& band) {
    const T* largest = sums + band.first;
    const T* rest = largest + samples.count();
    T grads[kernels::BandShape::kMostSlices];
    T factors[kernels::BandShape::kMostSlices];
    T offsets[kernels::BandShape::kMostSlices];
    for (int64_t i = 0; i < band.count; ++i) {
      // A sample that does not count may hold anything.
      grads[i] = labels[band.first + i] == node.ignore_index ? 0 : grad[band.first + i];
      factors[i] = grads[i] == 0 ? 0 : grads[i] / (1 + rest[i]) + (largest[i] - largest[i]);
      offsets[i] = grads[i] * each_other;
    }
    kernel(band, largest, factors, offsets);
    for (int64_t i = 0; i < band.count; ++i) {
      if (grads[i] == 0) continue;
      const int64_t at = band.offset(i, labels[band.first + i]);
      // The largest share may be too near to one to be told from it.
      band.out[at] = band.x[at] == largest[i]
                         ? all_others * grads[i] - rest[i] * factors[i]
                         : band.out[at] - static_cast<T>(1 - node.smoothing) * grads[i];
    }
  };
  Bands(logits, samples, dtype_of<T>).run<T>(out, {}, kSoftmaxNanoseconds<T>, of_band);
  return out;
}

template <class T>
Tensor fused_logsumexp_grad(const Tensor& x, kernels::Slices slices, const T* sums, const T* grad) {
  Tensor out = allocate(x.shape(), x.dtype());
  const auto kernel = kernels::SoftmaxGradKernels<T>::best().scaled_exponentials;
  const auto of_band = [&](const Band<T>& band) {
    const T* largest = sums + band.first;
    const T* rest = largest + slices.count();
    T factors[kernels::BandShape::kMostSlices];
    for (int64_t i = 0; i < band.count; ++i) {
      factors[i] = grad[band.first + i] / (1 + rest[i]);
      if (!std::isinf(largest[i]) || std::isnan(rest[i])) continue;
      // Only a huge factor keeps the NaN that is the share of +inf. The other shares are zero.
      factors[i] = largest[i] < 0 ? 0 : std::numeric_limits<T>::max();
    }
    kernel(band, largest, factors, nullptr);
  };
  Bands(x, slices, dtype_of<T>, Bands::Cut::Pieces)
      .run<T>(out, {}, kSoftmaxNanoseconds<T>, of_band);
  return out;
}

}  // namespace

void SoftmaxNode::backward(BackwardStep& step) {
  const bool has_result = saved.result.was_saved();
  Tensor y = unpack(has_result ? saved.result : saved.x);
  Tensor grad = step.grad();
  const DType dtype = compute_dtype(y.dtype());
  if (!thread_state.grad_enabled) {
    Tensor quick = kernels::visit_float(
        dtype, [&]<class T>() { return fused_softmax_grad<T>(y, grad, *this); });
    if (quick.defined()) return step.send(0, std::move(quick));
  }
  if (!has_result) y = logarithmic ? log_softmax(y.to(dtype), axis) : softmax(y.to(dtype), axis);
  grad = grad.to(dtype);
  if (thread_state.grad_enabled) {
    Tensor quick = recorded_softmax_grad(y, grad, axis, logarithmic);
    if (kernels::all_finite(quick)) return step.send(0, std::move(quick));
  }
  // Neither a share of zero nor a slice without gradient passes anything on, not even a NaN.
  const Tensor counted = where(all(grad == 0, axis, true) & isnan(y), 0, widest(y));
  const auto [values, exponents] = scaled_slices(logarithmic ? grad : where(y == 0, 0, grad), axis);
  step.send(
      0, times_power_of_two(recorded_softmax_grad(counted, values, axis, logarithmic), exponents));
}

void SoftmaxNode::jvp(ForwardStep& step) {
  // The Jacobian of a softmax is symmetric.
  if (step.count() == 1 && !logarithmic && !step.is_careful()) {
    return step.add_reshaped(run_backward(*this, step.tangents(0)[0], {0, shape(), dtype()}));
  }
  const DType wide = compute_dtype(dtype());
  const Tensor shares = !saved.result.was_saved() ? softmax(unpack(saved.x).to(wide), axis)
                        : logarithmic             ? exp(unpack(saved.result))
                                                  : unpack(saved.result);
  const Strong strong = strong_zeros(step);
  const auto less_mean = [&](const Tensor& x) {
    return x - sum(times(x, shares, strong), axis + 1, true);
  };
  Tensor centred = less_mean(step.tangents(0).to(wide));
  // Beside a share near 1, rounding has lost that element's distance from the mean.
  if (!kernels::is_within(shares, {.most = kernels::kDominantShare})) centred = less_mean(centred);
  step.add(logarithmic ? std::move(centred) : times(std::move(centred), shares, strong));
}

Coupling SoftmaxNode::coupling(int64_t /*input*/, const Shape& operand) const {
  return Coupling::along(axis, operand, operand);
}

void CrossEntropyNode::backward(BackwardStep& step) {
  const Tensor logits = unpack(saved.logits);
  const Tensor labels = unpack(saved.labels);
  if (!thread_state.grad_enabled) {
    const Tensor sums = unpack(saved.sums);
    const Tensor grad = kernels::as_contiguous(step.grad());
    return step.send(0, kernels::visit_float(dtype(), [&]<class T>() {
                       return fused_cross_entropy_grad(logits, elements<int64_t>(labels),
                                                       elements<T>(sums), elements<T>(grad), *this);
                     }));
  }
  const int64_t axis = class_axis_of(logits);
  const int64_t classes = logits.size(axis);
  const Tensor scores = logits.to(dtype());
  const Tensor counted = unsqueeze(labels != ignore_index, axis);
  const Tensor grad = where(counted, unsqueeze(step.grad(), axis), 0);
  Tensor shares = softmax(where(counted, scores, 0), axis);
  if (!kernels::all_finite(shares)) {
    shares = softmax(where(counted & ~((grad == 0) & isnan(shares)), scores, 0), axis);
  }
  const Tensor each_class =
      reshape(arange(classes), Shape{classes} + filled_shape(logits.ndim() - axis - 1, 1));
  const Tensor targets = (unsqueeze(labels, axis) == each_class).to(dtype()) * (1 - smoothing) +
                         smoothing / static_cast<double>(classes);
  step.send(0, with_dominant_settled(shares - targets, shares, axis) * grad);
}

Coupling CrossEntropyNode::coupling(int64_t /*input*/, const Shape& operand) const {
  Shape samples = operand;
  samples[operand.ndim() > 1 ? 1 : 0] = 1;
  return Coupling().align(operand, samples);
}

void LogSumExpNode::backward(BackwardStep& step) {
  const Tensor x = unpack(saved.x);
  const kernels::Slices slices = kernels::slices_of(x.shape(), first, last);
  if (!thread_state.grad_enabled) {
    const Tensor sums = unpack(saved.sums);
    const Tensor grad = kernels::as_contiguous(step.grad());
    return step.send(0, kernels::visit_float(dtype(), [&]<class T>() {
                       return fused_logsumexp_grad(x, slices, elements<T>(sums), elements<T>(grad));
                     }));
  }
  const Tensor scores = reshape(x.to(dtype()), {slices.outer, slices.length, slices.inner});
  const Tensor grad = reshape(step.grad(), {slices.outer, 1, slices.inner});
  // Where the result is infinite, +inf has a share of NaN and all else of zero.
  const Tensor is_infinite = isinf(max(scores.detach(), 1, true));
  const Tensor shares = softmax(where(is_infinite, 0, scores), 1);
  step.send(
      0, reshape(where(scores == HUGE_VAL, NAN, shares * where(is_infinite, 0, grad)), x.shape()));
}

Coupling LogSumExpNode::coupling(int64_t /*input*/, const Shape& operand) const {
  const auto [outer, length, inner] = kernels::slices_of(operand, first, last);
  return Coupling().pair(outer, outer).pair(length, 1).pair(inner, inner);
}

}  // namespace tapegrad
