#include <tapegrad/arrays.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/softmax.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <atomic>

#include "autograd/src/backward/backward_step.h"
#include "grad_ops/src/softmax/kernels/softmax_grad.h"
#include "ops/src/common/float_arrays.h"
#include "ops/src/common/scaling.h"
#include "ops/src/softmax/nodes.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {
namespace {

/// The least result of a `kDominantShare`, or near enough.
template <class T>
T dominance(const SoftmaxNode& node) {
  return node.logarithmic ? kernels::kDominantShare - 1 : kernels::kDominantShare;
}

/// Both are contiguous. The result is undefined if the kernel gives up, here and in the next.
Tensor along_last_axis(const Tensor& y, const Tensor& grad, const SoftmaxNode& node) {
  Tensor out = allocate(y.shape(), y.dtype());
  if (y.numel() == 0) return out;
  const int64_t length = y.size(-1);
  std::atomic<bool> safe = true;
  kernels::visit_float(y.dtype(), [&]<class T>() {
    const auto table = kernels::SoftmaxGradKernels<T>::best();
    const auto kernel = node.logarithmic ? table.log_softmax : table.softmax;
    kernels::for_each_softmax_band(y.numel() / length, length, [&](int64_t row, int64_t rows) {
      const int64_t at = row * length;
      if (!kernel(elements<T>(out) + at, elements<T>(y) + at, elements<T>(grad) + at, rows,
                  length)) {
        safe = false;
      }
      if (!node.has_dominant_share) return;
      table.settle_rows(elements<T>(out) + at, elements<T>(y) + at, rows, length,
                        dominance<T>(node));
    });
  });
  return safe ? out : Tensor();
}

Tensor down_columns(const Tensor& y, const Tensor& grad, const SoftmaxNode& node) {
  Tensor out = allocate(y.shape(), y.dtype());
  if (y.numel() == 0) return out;
  std::atomic<bool> safe = true;
  kernels::visit_float(y.dtype(), [&]<class T>() {
    const auto table = kernels::SoftmaxGradKernels<T>::best();
    kernels::for_each_column_band(y.shape(), node.axis, [&](int64_t at, kernels::ColumnBand band) {
      T* to = elements<T>(out) + at;
      const T* result = elements<T>(y) + at;
      if (!table.columns(to, result, elements<T>(grad) + at, band, node.logarithmic)) safe = false;
      if (node.has_dominant_share) table.settle_columns(to, result, band, dominance<T>(node));
    });
  });
  return safe ? out : Tensor();
}

Tensor fused_softmax_grad(const Tensor& y, const Tensor& grad, const SoftmaxNode& node) {
  if (kernels::suits_columns(y.shape(), node.axis)) {
    return down_columns(kernels::as_contiguous(y), kernels::as_contiguous(grad), node);
  }
  const auto swapped = [&](const Tensor& x) {
    return x.defined() ? kernels::contiguous_swapaxes(x, node.axis, y.ndim() - 1) : x;
  };
  return swapped(along_last_axis(swapped(y), swapped(grad), node));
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

/// All three are contiguous.
Tensor cross_entropy_grad(const Tensor& logits, const Tensor& labels, const Tensor& grad,
                          int64_t ignore_index) {
  Tensor out = allocate(logits.shape(), logits.dtype());
  const int64_t classes = logits.size(-1);
  kernels::visit_float(out.dtype(), [&]<class T>() {
    const auto table = kernels::SoftmaxKernels<T>::best();
    const auto finish = kernels::SoftmaxGradKernels<T>::best().cross_entropy;
    kernels::for_each_softmax_band(labels.numel(), classes, [&](int64_t first, int64_t count) {
      T* row = elements<T>(out) + first * classes;
      table.softmax(row, elements<T>(logits) + first * classes, count, classes);
      for (int64_t sample = first; sample < first + count; ++sample, row += classes) {
        const int64_t label = elements<int64_t>(labels)[sample];
        const T factor = elements<T>(grad)[sample];
        // A sample that does not count may hold anything.
        if (label == ignore_index || factor == 0) {
          std::fill_n(row, classes, T{0});
        } else {
          finish(row, classes, label, factor);
        }
      }
    });
  });
  return out;
}

}  // namespace

void SoftmaxNode::backward(BackwardStep& step) {
  const Tensor y = unpack(saved.result);
  const Tensor& grad = step.grad();
  Tensor quick = thread_state.grad_enabled ? recorded_softmax_grad(y, grad, axis, logarithmic)
                                           : fused_softmax_grad(y, grad, *this);
  if (quick.defined() && (!thread_state.grad_enabled || kernels::all_finite(quick))) {
    return step.send(0, std::move(quick));
  }
  // Neither a share of zero nor a slice without gradient passes anything on, not even a NaN.
  const Tensor counted = where(all(grad == 0, axis, true) & isnan(y), 0, widest(y));
  const auto [values, exponents] = scaled_slices(logarithmic ? grad : where(y == 0, 0, grad), axis);
  step.send(
      0, times_power_of_two(recorded_softmax_grad(counted, values, axis, logarithmic), exponents));
}

void CrossEntropyNode::backward(BackwardStep& step) {
  const Tensor logits = unpack(saved.logits);
  const Tensor labels = unpack(saved.labels);
  if (!thread_state.grad_enabled) {
    return step.send(0, cross_entropy_grad(kernels::as_contiguous(logits), labels,
                                           kernels::as_contiguous(step.grad()), ignore_index));
  }
  const Tensor counted = labels != ignore_index;
  const Tensor grad = unsqueeze(where(counted, step.grad(), 0), -1);
  const Tensor counted_rows = unsqueeze(counted, -1);
  Tensor shares = softmax(where(counted_rows, logits, 0), -1);
  if (!kernels::all_finite(shares)) {
    shares = softmax(where(counted_rows & ~((grad == 0) & isnan(shares)), logits, 0), -1);
  }
  const Tensor excess =
      shares - one_hot(where(counted, labels, 0), logits.size(-1), logits.dtype());
  step.send(0, with_dominant_settled(excess, shares, -1) * grad);
}

}  // namespace tapegrad
