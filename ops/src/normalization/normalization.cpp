#include <tapegrad/maths.h>
#include <tapegrad/modes.h>
#include <tapegrad/normalization.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "autograd/src/views/write.h"
#include "ops/src/common/float_arrays.h"
#include "ops/src/common/operands.h"
#include "ops/src/common/scaling.h"
#include "ops/src/normalization/nodes.h"
#include "tensor/src/loops/magnitudes.h"
#include "tensor/src/write_tracking/access_watcher.h"
#include "tensor/src/write_tracking/write_batch.h"

namespace tapegrad {
namespace {

using kernels::as_contiguous;
using kernels::kMean, kernels::kResidue, kernels::kScale, kernels::kStatistics;

template <class T>
constexpr kernels::Magnitudes kUsableScales{1 / kernels::kLargestScale<T>,
                                            kernels::kLargestScale<T>, false};

/// The operands, cast to the dtype in which a result of `dtype` is computed. The kernels widen a
/// 16-bit x themselves.
struct Operands {
  DType dtype;
  Tensor x;
  Tensor weight;
  Tensor bias;
};

Operands checked_operands(const Tensor& x, const Tensor& weight, const Tensor& bias,
                          const Shape& parameter_shape, double eps) {
  check_shape_if_defined("weight", weight, parameter_shape);
  check_shape_if_defined("bias", bias, parameter_shape);
  if (!(eps >= 0)) fail<ValueError>("eps is ", eps, "; pass 0 or more");
  const DType dtype =
      float_if_integral(checked_real(promoted_dtype({x, if_defined(weight), if_defined(bias)})));
  const bool is_readable = compute_dtype(x.dtype()) == compute_dtype(dtype);
  return {dtype, is_readable ? x : to_compute_dtype(x, dtype), to_compute_dtype(weight, dtype),
          to_compute_dtype(bias, dtype)};
}

template <class NodeType, class... Fields>
Tensor recorded_result(const Tensor& out, const Operands& in, const Tensor& statistics,
                       bool was_quick, Fields... fields) {
  if (auto* node =
          record<NodeType>(out, {in.x, if_defined(in.weight), if_defined(in.bias)}, fields...)) {
    node->was_quick = was_quick;
    node->saved.x.save(in.x);
    node->saved.statistics.save(statistics);
    if (in.weight.defined() && node->tracks(NodeType::kX)) node->saved.weight.save(in.weight);
  }
  return out;
}

/// The careful end of both ops. `weight` and `bias` broadcast, or are undefined.
void write_affine(const Tensor& out, Tensor values, const Tensor& weight, const Tensor& bias) {
  // In halves, since the bias may bring a product back into range.
  const double part =
      weight.defined() && bias.defined() && !kernels::is_moderate(weight, 1) ? 0.5 : 1;
  if (weight.defined()) values = values * part * weight;
  if (bias.defined()) values = values + widest(bias) * part;
  kernels::copy(out, values / part);
}

/// Returns whether the quick way was good enough.
template <class T>
bool normalize_rows(const Tensor& out, const Tensor& statistics, const Operands& in, double eps) {
  const Tensor weight = as_contiguous(in.weight);
  const Tensor bias = as_contiguous(in.bias);
  const T* weights = elements_or_null<T>(weight);
  const T* biases = elements_or_null<T>(bias);
  const int64_t rows = statistics.size(1);
  const int64_t length = out.numel() / rows;
  T* all = elements<T>(statistics);
  const auto kernel = kernels::NormalizationKernels<T>::best().layer_norm;
  const auto of_band = [&](const kernels::Band<T>& band) {
    kernel(band, kernels::Statistics<T>::in(all, rows, band.first), weights, biases,
           static_cast<T>(eps));
  };
  kernels::Bands(in.x, {rows, length, 1}, dtype_of<T>).run<T>(out, {}, 0.07 * sizeof(T), of_band);
  return kernels::is_within(all + kScale * rows, rows, kUsableScales<T>) &&
         (weights == nullptr || biases == nullptr ||
          kernels::is_within(weights, length, {.most = kernels::moderate(dtype_of<T>, 1).most}));
}

void check_running(const char* name, const Tensor& running, int64_t channels, bool training) {
  check_shape_if_defined(name, running, {channels});
  if (!is_floating(running.dtype())) {
    fail<DTypeError>(name, " is ", running.dtype(), "; it needs a floating dtype");
  }
  if (running.requires_grad()) {
    fail<AutogradError>(name, " requires grad, but gets no gradient; pass its detach()");
  }
  if (training) check_write(running, {});
}

void check_batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                      const BatchNormOptions& options) {
  if (x.ndim() < 2) fail<ShapeError>("x has shape ", x.shape(), "; it needs [N, C, ...]");
  if (!(options.momentum >= 0 && options.momentum <= 1)) {
    fail<ValueError>("momentum is ", options.momentum, "; pass a number from 0 to 1");
  }
  if (running_mean.defined() && running_var.defined()) {
    check_running("running_mean", running_mean, x.size(1), options.training);
    check_running("running_var", running_var, x.size(1), options.training);
  } else if (running_mean.defined() || running_var.defined() || !options.training) {
    fail<ValueError>(running_mean.defined() ? "running_var" : "running_mean",
                     " is undefined; pass both running statistics, or in training neither");
  }
  if (options.training && x.numel() > 0 && x.numel() == x.size(1)) {
    fail<ShapeError>("x has shape ", x.shape(),
                     "; training needs more than one value a channel, so use a larger batch");
  }
}

/// Writes the statistics of each channel to `moments`, with the variance in the place of the scale.
void measure_mean_and_variance(const Tensor& moments, const Tensor& x) {
  kernels::measure_sets(moments, x, channels_of(x));
  const int64_t count = x.size(1);
  const int64_t samples = x.numel() / count;
  kernels::visit_float(moments.dtype(), [&]<class T>() {
    T* squares = elements<T>(moments) + kScale * count;
    for (int64_t c = 0; c < count; ++c) squares[c] /= static_cast<T>(samples);
  });
}

/// Returns whether the quick way was good enough.
template <class T>
bool normalize_channels(const Tensor& out, const Tensor& statistics, const Tensor& x,
                        const Operands& in, double eps) {
  const int64_t count = x.size(1);
  const Tensor weight = as_contiguous(in.weight);
  const Tensor bias = as_contiguous(in.bias);
  const T* weights = elements_or_null<T>(weight);
  const T* biases = elements_or_null<T>(bias);
  const T* mean = elements<T>(statistics);
  T* scale = elements<T>(statistics) + kScale * count;
  const Scratch<T> coefficients(2 * count);
  T* factor = coefficients.data();
  T* shift = factor + count;
  for (int64_t c = 0; c < count; ++c) {
    scale[c] = 1 / std::sqrt(scale[c] + static_cast<T>(eps));
  }
  for (int64_t c = 0; c < count; ++c)
    factor[c] = weights != nullptr ? scale[c] * weights[c] : scale[c];
  for (int64_t c = 0; c < count; ++c)
    shift[c] = (biases != nullptr ? biases[c] : 0) - mean[kResidue * count + c] * factor[c];
  const kernels::Magnitudes moderate = kernels::moderate(dtype_of<T>, 2);
  if (!kernels::is_within(scale, count, kUsableScales<T>) ||
      !kernels::is_within(mean, count, {.most = moderate.most}) ||
      (weights != nullptr && !kernels::is_within(weights, count, moderate))) {
    return false;
  }
  kernels::apply_affine<T>(out, x, {}, channels_of(x), {mean, factor, shift});
  return true;
}

/// Returns the statistics in Float64, with the variance in the place of the scale. In training it
/// takes its own, else those in `moments`.
Tensor normalize_channels_carefully(const Tensor& out, const Tensor& moments, const Operands& in,
                                    const BatchNormOptions& options) {
  const Unrecorded unrecorded;
  Tensor wide = kernels::copy_of(moments, DType::Float64);
  const Tensor x = widest(in.x);
  Tensor values;
  if (options.training) {
    const std::vector<int64_t> axes = batch_norm_axes(x);
    values = standardized(x, axes, options.eps).values;
    kernels::copy(wide[kMean], mean(x, axes));
    kernels::copy(wide[kScale], var(x, axes));
    kernels::fill(wide[kResidue], 0);
  } else {
    values = (x - per_channel(wide[kMean], x)) * per_channel(rsqrt(wide[kScale] + options.eps), x);
  }
  write_affine(out, values, per_channel(in.weight, x), per_channel(in.bias, x));
  return wide;
}

void update_running_stats(const Tensor& running_mean, const Tensor& running_var,
                          const Tensor& moments, int64_t samples, double momentum, CallSite site) {
  const NoGradGuard no_grad;
  const double unbiased = static_cast<double>(samples) / static_cast<double>(samples - 1);
  kernels::visit_float(moments.dtype(), [&]<class T>() {
    T* mean = elements<T>(moments);
    const int64_t count = moments.size(1);
    for (int64_t c = 0; c < count; ++c) mean[c] += mean[kResidue * count + c];
  });
  // A side without weight may hold anything.
  const auto blend = [&](const Tensor& running, const Tensor& batch, double factor) {
    if (momentum == 0) return running.clone();
    const Tensor added = batch * (momentum * factor);
    return momentum == 1 ? added
                         : to_compute_dtype(running, running.dtype()) * (1 - momentum) + added;
  };
  WriteBatch writes(site, 2);
  writes.add_copy(running_mean, blend(running_mean, moments[kMean], 1));
  writes.add_copy(running_var, blend(running_var, moments[kScale], unbiased));
  writes.commit();
}

}  // namespace

std::vector<int64_t> layer_norm_axes(int64_t count) {
  std::vector<int64_t> axes;
  for (int64_t axis = -count; axis < 0; ++axis) axes.push_back(axis);
  return axes;
}

std::vector<int64_t> batch_norm_axes(const Tensor& x) {
  std::vector<int64_t> axes = {0};
  for (int64_t axis = 2; axis < x.ndim(); ++axis) axes.push_back(axis);
  return axes;
}

Tensor per_channel(const Tensor& values, const Tensor& x) {
  return values.defined() ? reshape(values, Shape{x.size(1)} + filled_shape(x.ndim() - 2, 1))
                          : values;
}

Standardized standardized(const Tensor& x, const Axes& axes, double eps) {
  const Scaled deviations = scaled_deviations(x, axes);
  // The unit is the larger of the two terms under the root.
  const Tensor reach =
      times_power_of_two(max(abs(deviations.values.detach()), axes, true), deviations.exponents);
  const Tensor exponents =
      exponents_of(clip(reach, std::sqrt(eps), std::numeric_limits<double>::max()));
  const Tensor centred = times_power_of_two(deviations.values, deviations.exponents - exponents);
  const Tensor scale =
      rsqrt(mean(square(centred), axes, true) +
            times_power_of_two(kernels::filled({}, eps, DType::Float64), -2 * exponents));
  return {centred * scale, scale, exponents};
}

Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight,
                  const Tensor& bias, const LayerNormOptions& options) {
  const OpScope scope("layer_norm", {x, if_defined(weight), if_defined(bias)});
  const int64_t leading = x.ndim() - normalized_shape.ndim();
  if (normalized_shape.empty() || leading < 0 ||
      subshape(x.shape(), leading, x.ndim()) != normalized_shape) {
    fail<ShapeError>("normalized_shape is ", normalized_shape, " and x has shape ", x.shape(),
                     "; it needs the sizes of one or more of x's last axes");
  }
  const Operands in = checked_operands(x, weight, bias, normalized_shape, options.eps);
  const Tensor out = allocate(x.shape(), in.dtype);
  const int64_t rows = x.numel() > 0 ? x.numel() / normalized_shape.numel() : 0;
  const Tensor statistics = allocate({kStatistics, rows}, compute_dtype(in.dtype));
  const bool was_quick = rows == 0 || kernels::visit_float(statistics.dtype(), [&]<class T>() {
                           return normalize_rows<T>(out, statistics, in, options.eps);
                         });
  const int64_t axes = normalized_shape.ndim();
  if (!was_quick) {
    const Unrecorded unrecorded;
    write_affine(out, standardized(in.x, layer_norm_axes(axes), options.eps).values, in.weight,
                 in.bias);
  }
  return recorded_result<LayerNormNode>(out, in, statistics, was_quick, options.eps, axes);
}

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, const BatchNormOptions& options,
                  CallSite site) {
  const OpScope scope("batch_norm", {x, if_defined(running_mean), if_defined(running_var),
                                     if_defined(weight), if_defined(bias)});
  check_batch_norm(x, running_mean, running_var, options);
  const Operands in = checked_operands(x, weight, bias, {x.size(1)}, options.eps);
  const Tensor out = allocate(x.shape(), in.dtype);
  Tensor moments = allocate({kStatistics, x.size(1)}, compute_dtype(in.dtype));
  if (x.numel() == 0) {
    return recorded_result<BatchNormNode>(out, in, moments, true, options.eps, options.training);
  }
  const Tensor values = as_contiguous(in.x);
  if (options.training) {
    measure_mean_and_variance(moments, values);
  } else {
    kernels::copy(moments[kMean], running_mean);
    kernels::copy(moments[kScale], running_var);
    const int64_t row = x.size(1) * element_size(moments.dtype());
    std::fill_n(bytes_of(moments) + kResidue * row, row, std::byte{0});
  }
  Tensor statistics = kernels::copy_of(moments);
  const bool was_quick = kernels::visit_float(moments.dtype(), [&]<class T>() {
    return normalize_channels<T>(out, statistics, values, in, options.eps);
  });
  if (!was_quick) {
    moments = normalize_channels_carefully(out, moments, in, options);
    statistics = kernels::copy_of(moments);
    kernels::copy(statistics[kScale], rsqrt(moments[kScale] + options.eps));
  }
  Tensor result =
      recorded_result<BatchNormNode>(out, in, statistics, was_quick, options.eps, options.training);
  if (options.training && running_mean.defined()) {
    change_once(running_mean, [&] {
      update_running_stats(running_mean, running_var, moments, x.numel() / x.size(1),
                           options.momentum, site);
    });
  }
  return result;
}

}  // namespace tapegrad
