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

/// The careful end of each op. `weight` and `bias` broadcast, or are undefined.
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
bool normalize_rows(const Tensor& out, const Tensor& statistics, const Operands& in, double eps,
                    bool centres) {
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
           static_cast<T>(eps), centres);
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

/// Writes the statistics of each set to `moments`, with the variance in the place of the scale.
void measure_mean_and_variance(const Tensor& moments, const Tensor& x,
                               const kernels::SliceSets& sets) {
  kernels::measure_sets(moments, x, sets);
  const int64_t count = sets.count;
  const int64_t samples = x.numel() / count;
  kernels::visit_float(moments.dtype(), [&]<class T>() {
    T* squares = elements<T>(moments) + kScale * count;
    for (int64_t c = 0; c < count; ++c) squares[c] /= static_cast<T>(samples);
  });
}

template <class T>
void turn_variances_into_scales(const Tensor& statistics, double eps) {
  const int64_t count = statistics.size(1);
  T* scale = elements<T>(statistics) + kScale * count;
  for (int64_t c = 0; c < count; ++c) scale[c] = 1 / std::sqrt(scale[c] + static_cast<T>(eps));
}

/// x is contiguous. Returns whether the quick way was good enough.
template <class T>
bool normalize_channels(const Tensor& out, const Tensor& statistics, const Operands& in,
                        const kernels::SliceSets& channels) {
  const int64_t count = channels.count;
  const Tensor weight = as_contiguous(in.weight);
  const Tensor bias = as_contiguous(in.bias);
  const T* weights = elements_or_null<T>(weight);
  const T* biases = elements_or_null<T>(bias);
  const T* mean = elements<T>(statistics);
  const T* scale = mean + kScale * count;
  const Scratch<T> coefficients(2 * count);
  T* factor = coefficients.data();
  T* shift = factor + count;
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
  kernels::apply_affine<T>(out, in.x, {}, channels, {mean, factor, shift});
  return true;
}

template <class T>
bool normalize_groups(const Tensor& out, const Tensor& statistics, const Operands& in, double eps) {
  const Tensor x = as_contiguous(in.x);
  measure_mean_and_variance(statistics, x,
                            kernels::SliceSets::each_of(kernels::slices_of(x.shape(), 2, 4)));
  turn_variances_into_scales<T>(statistics, eps);
  return normalize_channels<T>(
      out, statistics_of_planes(statistics, x),
      {in.dtype, x, parameter_of_planes(in.weight, x), parameter_of_planes(in.bias, x)},
      planes_of(x));
}

Tensor normalize_last_axes(RowNorm op, const Operands& in, int64_t axes, double eps) {
  const Shape& shape = in.x.shape();
  const Tensor out = allocate(shape, in.dtype);
  const int64_t rows = out.numel() > 0 ? subshape(shape, 0, shape.ndim() - axes).numel() : 0;
  const Tensor statistics = allocate({kStatistics, rows}, compute_dtype(in.dtype));
  const bool centres = op != RowNorm::Rms;
  const bool was_quick = rows == 0 || kernels::visit_float(statistics.dtype(), [&]<class T>() {
                           return op == RowNorm::Group
                                      ? normalize_groups<T>(out, statistics, in, eps)
                                      : normalize_rows<T>(out, statistics, in, eps, centres);
                         });
  if (!was_quick) {
    const Unrecorded unrecorded;
    write_affine(out, standardized(in.x, layer_norm_axes(axes), eps, centres).values, in.weight,
                 in.bias);
  }
  return recorded_result<LayerNormNode>(out, in, statistics, was_quick, eps, axes, op);
}

void check_last_axes(const Tensor& x, const Shape& normalized_shape) {
  const int64_t leading = x.ndim() - normalized_shape.ndim();
  if (normalized_shape.empty() || leading < 0 ||
      subshape(x.shape(), leading, x.ndim()) != normalized_shape) {
    fail<ShapeError>("normalized_shape is ", normalized_shape, " and x has shape ", x.shape(),
                     "; it needs the sizes of one or more of x's last axes");
  }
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

Tensor statistics_of_planes(const Tensor& statistics, const Tensor& x) {
  const int64_t groups = statistics.size(1);
  const Layout repeated{
      {kStatistics, groups, x.size(2)}, {groups, 1, 0}, layout_of(statistics).offset};
  return as_contiguous(alias(statistics, repeated));
}

Tensor parameter_of_planes(const Tensor& parameter, const Tensor& x) {
  if (!parameter.defined()) return parameter;
  const Shape planes = subshape(x.shape(), 0, 3) + Shape{1};
  return as_contiguous(alias(parameter, broadcast(layout_of(parameter), planes)));
}

Standardized standardized(const Tensor& x, const Axes& axes, double eps, bool centres) {
  const Scaled deviations = centres ? scaled_deviations(x, axes) : scaled_slices(x, axes);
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
  check_last_axes(x, normalized_shape);
  const Operands in = checked_operands(x, weight, bias, normalized_shape, options.eps);
  return normalize_last_axes(RowNorm::Layer, in, normalized_shape.ndim(), options.eps);
}

Tensor rms_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight,
                const RMSNormOptions& options) {
  const OpScope scope("rms_norm", {x, if_defined(weight)});
  check_last_axes(x, normalized_shape);
  const double eps = options.eps.value_or(float_if_integral(x.dtype()) == DType::Float64
                                              ? std::numeric_limits<double>::epsilon()
                                              : std::numeric_limits<float>::epsilon());
  const Operands in = checked_operands(x, weight, {}, normalized_shape, eps);
  return normalize_last_axes(RowNorm::Rms, in, normalized_shape.ndim(), eps);
}

Tensor group_norm(const Tensor& x, int64_t num_groups, const Tensor& weight, const Tensor& bias,
                  const GroupNormOptions& options) {
  const OpScope scope("group_norm", {x, if_defined(weight), if_defined(bias)});
  if (x.ndim() < 2 || num_groups < 1 || x.size(1) % num_groups != 0) {
    fail<ShapeError>("num_groups is ", num_groups, " and x has shape ", x.shape(),
                     "; it needs [N, C, ...] and a positive divisor of C");
  }
  Operands in = checked_operands(x, weight, bias, {x.size(1)}, options.eps);
  const Shape channels = {x.size(1) > 0 ? num_groups : 1, x.size(1) / num_groups};
  in.x =
      reshape(in.x, Shape{x.size(0)} + channels + Shape{subshape(x.shape(), 2, x.ndim()).numel()});
  for (Tensor* parameter : {&in.weight, &in.bias}) {
    if (parameter->defined()) *parameter = reshape(*parameter, channels + Shape{1});
  }
  return as_result(reshape(normalize_last_axes(RowNorm::Group, in, 2, options.eps), x.shape()));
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
    measure_mean_and_variance(moments, values, channels_of(values));
  } else {
    kernels::copy(moments[kMean], running_mean);
    kernels::copy(moments[kScale], running_var);
    const int64_t row = x.size(1) * element_size(moments.dtype());
    std::fill_n(bytes_of(moments) + kResidue * row, row, std::byte{0});
  }
  Tensor statistics = kernels::copy_of(moments);
  const bool was_quick = kernels::visit_float(moments.dtype(), [&]<class T>() {
    turn_variances_into_scales<T>(statistics, options.eps);
    return normalize_channels<T>(out, statistics, {in.dtype, values, in.weight, in.bias},
                                 channels_of(values));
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
