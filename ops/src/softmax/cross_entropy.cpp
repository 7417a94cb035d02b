#include <tapegrad/indexing.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/softmax.h>
#include <tapegrad/views.h>

#include "ops/src/common/float_arrays.h"
#include "ops/src/common/operands.h"
#include "ops/src/reductions/nodes.h"
#include "ops/src/softmax/kernels/softmax.h"
#include "ops/src/softmax/nodes.h"
#include "ops/src/softmax/weighing.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {
namespace {

void check_arguments(const Tensor& logits, const Tensor& labels,
                     const CrossEntropyOptions& options) {
  if (!is_floating(logits.dtype())) {
    fail<DTypeError>("logits are ", logits.dtype(), "; they must be floating");
  }
  if (labels.dtype() != DType::Int32 && labels.dtype() != DType::Int64) {
    fail<DTypeError>("labels are ", labels.dtype(), "; they must be Int32 or Int64");
  }
  const int64_t axis = logits.ndim() > 1 ? 1 : 0;
  if (logits.ndim() == 0 || logits.size(axis) == 0) {
    fail<ShapeError>("logits have shape ", logits.shape(),
                     "; they need [C], [N, C] or [N, C, ...] with C above 0");
  }
  if (const Shape needed = with_axis_removed(logits.shape(), axis); labels.shape() != needed) {
    fail<ShapeError>("labels have shape ", labels.shape(), "; logits of shape ", logits.shape(),
                     ", with the classes on axis ", axis, ", need ", needed);
  }
  check_shape_if_defined("weight", options.weight, {logits.size(axis)});
  if (options.weight.defined()) checked_real(options.weight.dtype());
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    fail<ValueError>("label_smoothing is ", options.label_smoothing, "; pass a number in [0, 1]");
  }
  if (options.reduction < Reduction::Mean || options.reduction > Reduction::None) {
    fail<ValueError>("reduction is ", static_cast<int>(options.reduction),
                     "; pass Mean, Sum or None");
  }
}

/// How many of the contiguous Int64 labels are not ignored. Throws if one of those is out of range.
int64_t count_checked(const Tensor& labels, int64_t classes, int64_t ignore_index) {
  const int64_t* values = elements<int64_t>(labels);
  int64_t count = 0;
  for (int64_t i = 0; i < labels.numel(); ++i) {
    if (values[i] == ignore_index) continue;
    if (values[i] < 0 || values[i] >= classes) {
      fail<IndexError>("labels[", i, "] is ", values[i], ", outside [0, ", classes,
                       ") and not the ignore_index, ", ignore_index);
    }
    ++count;
  }
  return count;
}

Tensor with_classes_last(const Tensor& logits) {
  if (logits.ndim() <= 2) return logits;
  Shape order{0};
  for (int64_t axis = 2; axis < logits.ndim(); ++axis) order.push_back(axis);
  return transpose(logits, order + Shape{1});
}

Tensor plain_losses(const Tensor& logits, const Tensor& labels, int64_t ignore_index) {
  const Tensor rows = kernels::as_contiguous(logits);
  const int64_t classes = rows.size(-1);
  Tensor out = allocate(labels.shape(), logits.dtype());
  kernels::visit_float(out.dtype(), [&]<class T>() {
    const auto table = kernels::SoftmaxKernels<T>::best();
    kernels::for_each_softmax_band(out.numel(), classes, [&](int64_t first, int64_t count) {
      const Scratch<T> logs(count * classes);
      table.log_softmax(logs.data(), elements<T>(rows) + first * classes, count, classes);
      for (int64_t row = 0; row < count; ++row) {
        const int64_t label = elements<int64_t>(labels)[first + row];
        elements<T>(out)[first + row] = label == ignore_index ? 0 : -logs[row * classes + label];
      }
    });
  });
  if (auto* node = record<CrossEntropyNode>(out, {logits}, ignore_index)) {
    node->saved.logits.save(logits);
    node->saved.labels.save(labels);
  }
  return out;
}

/// The label-smoothing term: minus the weighted mean of the log-probabilities of all classes.
Tensor losses_of_all_classes(const Tensor& logits, const Tensor& counted, const Tensor& weight,
                             Care care) {
  // An ignored sample may hold anything, which must not reach the gradient.
  const Tensor logs = log_softmax(where(unsqueeze(counted, -1), logits, 0), -1);
  return where(counted, -mean(weight.defined() ? weighed(logs, weight, care) : logs, -1), 0);
}

/// `count` of the Int64 `labels` are not ignored.
Tensor reduced_losses(const Tensor& scores, const Tensor& labels, const Tensor& weight,
                      int64_t count, const CrossEntropyOptions& options, Care care) {
  Tensor losses = plain_losses(scores, labels, options.ignore_index);
  Tensor weights;
  if (const double smoothing = options.label_smoothing; weight.defined() || smoothing > 0) {
    const Tensor counted = labels != options.ignore_index;
    if (weight.defined()) {
      weights = where(counted, take(weight, where(counted, labels, 0)), 0);
      losses = weighed(losses, weights, care);
    }
    if (smoothing > 0) {
      const Tensor spread = losses_of_all_classes(scores, counted, weight, care);
      losses = smoothing == 1 ? spread : losses * (1 - smoothing) + spread * smoothing;
    }
  }
  if (options.reduction == Reduction::None) return losses;
  if (options.reduction == Reduction::Sum) return sum(losses);
  if (weights.defined()) return weighted_mean(losses, weights, care);
  return divided_total(losses, static_cast<double>(count));
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& labels,
                     const CrossEntropyOptions& options) {
  const OpScope scope("cross_entropy", {logits, labels, if_defined(options.weight)});
  check_arguments(logits, labels, options);
  const DType dtype = logits.dtype();
  const Tensor scores = with_classes_last(to_compute_dtype(logits, dtype));
  const Tensor weight = to_compute_dtype(options.weight, dtype);
  // A copy of its own, so that the labels are still in bounds at backward.
  const Tensor targets = kernels::copy_of(labels, DType::Int64);
  const int64_t count = count_checked(targets, scores.size(-1), options.ignore_index);
  const bool divides = weight.defined() && options.reduction == Reduction::Mean;
  const auto formula = [&](Care care) {
    const Tensor factors = divides ? relative_weights(weight, care) : widened(weight, care);
    return reduced_losses(widened(scores, care), targets, factors, count, options, care);
  };
  // In a mean, the gradient of a weight is the small distance of its losses from that mean.
  const bool may_be_quick = kernels::is_moderate(weight, 4) && !(divides && is_recorded({weight}));
  return quick_or_careful(may_be_quick, formula).to(dtype);
}

}  // namespace tapegrad
