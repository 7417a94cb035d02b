#include <tapegrad/indexing.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/softmax.h>
#include <tapegrad/views.h>

#include "ops/src/common/float_arrays.h"
#include "ops/src/common/operands.h"
#include "ops/src/fuse/formula.h"
#include "ops/src/reductions/nodes.h"
#include "ops/src/softmax/kernels/softmax.h"
#include "ops/src/softmax/nodes.h"
#include "ops/src/softmax/weighing.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {
namespace {

bool are_probabilities(const Tensor& labels, const Tensor& logits) {
  return is_floating(labels.dtype()) && labels.shape() == logits.shape();
}

void check_arguments(const Tensor& logits, const Tensor& labels,
                     const CrossEntropyOptions& options) {
  if (!is_floating(logits.dtype())) {
    fail<DTypeError>("logits are ", logits.dtype(), "; they must be floating");
  }
  const bool are_shares = are_probabilities(labels, logits);
  if (!are_shares && labels.dtype() != DType::Int32 && labels.dtype() != DType::Int64) {
    fail<DTypeError>(
        "labels are ", labels.dtype(), ", of shape ", labels.shape(),
        "; they must be Int32 or Int64, or floating probabilities of the logits' shape, ",
        logits.shape());
  }
  const int64_t axis = class_axis_of(logits);
  if (logits.ndim() == 0 || logits.size(axis) == 0) {
    fail<ShapeError>("logits have shape ", logits.shape(),
                     "; they need [C], [N, C] or [N, C, ...] with C above 0");
  }
  if (const Shape needed = with_axis_removed(logits.shape(), axis);
      !are_shares && labels.shape() != needed) {
    fail<ShapeError>("labels have shape ", labels.shape(), "; logits of shape ", logits.shape(),
                     ", with the classes on axis ", axis, ", need ", needed);
  }
  if (are_shares && options.ignore_index >= 0) {
    fail<ValueError>("ignore_index is ", options.ignore_index,
                     ", but the labels are probabilities; give a sample all zeros instead");
  }
  check_shape_if_defined("weight", options.weight, {logits.size(axis)});
  if (options.weight.defined()) checked_real(options.weight.dtype());
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    fail<ValueError>("label_smoothing is ", options.label_smoothing, "; pass a number in [0, 1]");
  }
  if (options.reduction < Reduction::Mean || options.reduction > Reduction::None) {
    refuse_reduction(options.reduction);
  }
}

/// How many of the contiguous Int64 labels are not ignored. Throws if one of those is out of range.
int64_t count_checked(const Tensor& labels, int64_t classes, int64_t ignore_index) {
  const int64_t* values = elements<int64_t>(labels);
  int64_t count = 0;
  for (int64_t i = 0, samples = labels.numel(); i < samples; ++i) {
    if (values[i] == ignore_index) continue;
    if (values[i] < 0 || values[i] >= classes) {
      fail<IndexError>("labels[", i, "] is ", values[i], ", outside [0, ", classes,
                       ") and not the ignore_index, ", ignore_index);
    }
    ++count;
  }
  return count;
}

template <class T>
void compute_losses(T* out, T* sums, const Tensor& logits, const int64_t* labels,
                    int64_t ignore_index, T smoothing) {
  const auto table = kernels::SoftmaxKernels<T>::best();
  const int64_t axis = class_axis_of(logits);
  const kernels::Slices samples = kernels::slices_of(logits.shape(), axis, axis + 1);
  const auto of_band = [&](const kernels::Band<T>& band) {
    T* losses = out + band.first;
    T* largest = sums + band.first;
    T gaps[kernels::BandShape::kMostSlices];
    table.sum_exponentials(band, {largest, largest + samples.count()});
    table.log_totals(losses, {largest, largest + samples.count()}, band.count);
    if (smoothing > 0) table.mean_gaps(band, largest, gaps);
    for (int64_t i = 0; i < band.count; ++i) {
      const int64_t label = labels[band.first + i];
      if (label == ignore_index) {
        losses[i] = 0;
        continue;
      }
      if (smoothing < 1)
        losses[i] += (1 - smoothing) * (largest[i] - band.x[band.offset(i, label)]);
      if (smoothing > 0) losses[i] += smoothing * gaps[i];
    }
  };
  kernels::Bands(logits, samples, dtype_of<T>)
      .run<T>({}, {}, kernels::kSoftmaxNanoseconds<T>, of_band);
}

Tensor unweighted_losses(const Tensor& logits, const Tensor& labels, int64_t ignore_index,
                         double smoothing) {
  Tensor out = allocate(labels.shape(), compute_dtype(logits.dtype()));
  const Tensor sums = allocate({2, out.numel()}, out.dtype());
  if (out.numel() > 0) {
    kernels::visit_float(out.dtype(), [&]<class T>() {
      compute_losses(elements<T>(out), elements<T>(sums), logits, elements<int64_t>(labels),
                     ignore_index, static_cast<T>(smoothing));
    });
  }
  if (auto* node = record<CrossEntropyNode>(out, {logits}, ignore_index, smoothing)) {
    node->saved.logits.save(logits);
    node->saved.labels.save(labels);
    node->saved.sums.save(sums);
  }
  return out;
}

/// Class weights, shaped to broadcast against the logits.
Tensor along_classes(const Tensor& weight, const Tensor& logits) {
  return reshape(weight, Shape{-1} + filled_shape(logits.ndim() - class_axis_of(logits) - 1, 1));
}

/// The label-smoothing term: minus the weighted mean of the log-probabilities of all classes.
Tensor losses_of_all_classes(const Tensor& logits, const Tensor& counted, const Tensor& weight,
                             Care care) {
  const int64_t axis = class_axis_of(logits);
  // An ignored sample may hold anything, which must not reach the gradient.
  const Tensor scores = where(unsqueeze(counted, axis), logits.to(weight.dtype()), 0);
  const Tensor factors = along_classes(weight, logits);
  return where(counted, -mean(weighed(log_softmax(scores, axis), factors, care), axis), 0);
}

/// `count` of the Int64 `labels` are not ignored.
Tensor reduced_losses(const Tensor& scores, const Tensor& labels, const Tensor& weight,
                      int64_t count, const CrossEntropyOptions& options, Care care) {
  const double smoothing = options.label_smoothing;
  Tensor losses =
      unweighted_losses(scores, labels, options.ignore_index, weight.defined() ? 0 : smoothing);
  Tensor weights;
  if (weight.defined()) {
    const Tensor counted = labels != options.ignore_index;
    weights = where(counted, take(weight, where(counted, labels, 0)), 0);
    losses = weighed(losses, weights, care);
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

/// From the log-probabilities, the target, and the factor and offset that weigh and smooth that.
template <Care kCare>
TensorList terms_of_classes(Formula::In in) {
  return -weighed(in[0], in[1].to(in[0].dtype()) * in[2] + in[3], kCare);
}

Tensor losses_of_probabilities(const Tensor& logits, const Tensor& target, const Tensor& weight,
                               const CrossEntropyOptions& options, Care care) {
  const int64_t axis = class_axis_of(logits);
  const int64_t classes = logits.size(axis);
  const int64_t samples = logits.numel() / classes;
  const Tensor logs = unrounded_log_softmax(logits, axis);
  const Tensor weights =
      weight.defined() ? along_classes(weight, logits) : kernels::filled({}, 1, logs.dtype());
  const double smoothing = options.label_smoothing;
  const std::vector<Tensor> in = {logs, target, weights * (1 - smoothing),
                                  weights * (smoothing / static_cast<double>(classes))};
  const auto reduced = [&](Formula& terms) {
    if (options.reduction == Reduction::None) return sum(terms(in), axis);
    const auto divisor = static_cast<double>(options.reduction == Reduction::Mean ? samples : 1);
    return care == Care::Quick ? terms.sum(in, divisor) : divided_total(terms(in), divisor);
  };
  static constinit Formula plain(terms_of_classes<Care::Quick>);
  static constinit Formula skipping_zeros(terms_of_classes<Care::Careful>);
  // Masking a class by a logit of -inf is common, and needs no wider dtype.
  if (care == Care::Quick) {
    Tensor losses = reduced(plain);
    if (kernels::all_finite(losses)) return losses;
  }
  return reduced(skipping_zeros);
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& labels,
                     const CrossEntropyOptions& options) {
  const OpScope scope("cross_entropy", {logits, labels, if_defined(options.weight)});
  check_arguments(logits, labels, options);
  const DType dtype = promote_types(logits.dtype(), labels.dtype());
  const Tensor weight = to_compute_dtype(options.weight, dtype);
  if (are_probabilities(labels, logits)) {
    const Tensor scores = dtype == DType::Float64 ? logits.to(dtype) : logits;
    const auto formula = [&](Care care) {
      return losses_of_probabilities(widened(scores, care), labels, widened(weight, care), options,
                                     care);
    };
    return quick_or_careful(kernels::is_moderate(weight, 4), formula).to(dtype);
  }
  // A copy of its own, so that the labels are still in bounds at backward.
  const Tensor targets = kernels::copy_of(labels, DType::Int64);
  const int64_t count =
      count_checked(targets, logits.size(class_axis_of(logits)), options.ignore_index);
  const bool divides = weight.defined() && options.reduction == Reduction::Mean;
  const auto formula = [&](Care care) {
    const Tensor factors = divides ? relative_weights(weight, care) : widened(weight, care);
    return reduced_losses(widened(logits, care), targets, factors, count, options, care);
  };
  // In a mean, the gradient of a weight is the small distance of its losses from that mean.
  const bool may_be_quick = kernels::is_moderate(weight, 4) && !(divides && is_recorded({weight}));
  return quick_or_careful(may_be_quick, formula).to(dtype);
}

}  // namespace tapegrad
