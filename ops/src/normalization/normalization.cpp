#include <tapegrad/maths.h>
#include <tapegrad/modes.h>
#include <tapegrad/normalization.h>

#include <algorithm>
#include <cmath>

#include "autograd/src/views/write.h"
#include "ops/src/common/float_arrays.h"
#include "ops/src/common/operands.h"
#include "ops/src/normalization/nodes.h"
#include "tensor/src/threads/parallel.h"
#include "tensor/src/write_tracking/write_batch.h"

namespace tapegrad {
namespace {

using kernels::as_contiguous;

/// The operands, cast to the dtype in which a result of `dtype` is computed.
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
  return {dtype, to_compute_dtype(x, dtype), to_compute_dtype(weight, dtype),
          to_compute_dtype(bias, dtype)};
}

template <class NodeType, class... Fields>
Tensor record_and_cast(const Tensor& out, const Operands& in, const Tensor& statistics,
                       Fields... fields) {
  if (auto* node =
          record<NodeType>(out, {in.x, if_defined(in.weight), if_defined(in.bias)}, fields...)) {
    node->saved.x.save(in.x);
    node->saved.statistics.save(statistics);
    if (in.weight.defined() && node->tracks(NodeType::kX)) node->saved.weight.save(in.weight);
  }
  return out.to(in.dtype);
}

template <class T>
void normalize_rows(const Tensor& out, const Tensor& statistics, const Operands& in, double eps) {
  const Tensor x = as_contiguous(in.x);
  const Tensor weight = as_contiguous(in.weight);
  const Tensor bias = as_contiguous(in.bias);
  const int64_t rows = statistics.size(0);
  const int64_t length = x.numel() / rows;
  const kernels::NormalizedRows<T> all{elements<T>(x), elements_or_null<T>(weight),
                                       elements<T>(statistics), rows, length};
  const auto kernel = kernels::NormalizationKernels<T>::best().layer_norm;
  const int64_t band = layer_norm_band(length);
  split_work(rows, 15 + 0.3 * static_cast<double>(length), [&](int64_t first, int64_t last) {
    for (; first < last; first += band) {
      kernel(elements<T>(out) + first * length, all.part(first, std::min(band, last - first)),
             elements_or_null<T>(bias), static_cast<T>(eps));
    }
  });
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

/// Writes the mean and the variance of each channel to `moments` [2, C].
template <class T>
void measure_mean_and_variance(const Tensor& moments, const Tensor& x) {
  const kernels::Channels channels = channels_of(x);
  const T* values = elements<T>(x);
  T* mean = elements<T>(moments);
  T* variance = mean + channels.count;
  PoolVector<T> offset(channels.count);
  kernels::channel_moments<T>(mean, variance, {values, offset.data(), values, offset.data()},
                              channels);
  // The corrected two-pass variance: centring avoids cancellation, and `offset` corrects the first
  // mean's rounding error.
  kernels::channel_moments<T>(offset.data(), variance, {values, mean, values, mean}, channels);
  for (int64_t c = 0; c < channels.count; ++c) {
    mean[c] += offset[c];
    variance[c] = std::max(variance[c] - offset[c] * offset[c], T{0});
  }
}

template <class T>
void normalize_channels(const Tensor& out, const Tensor& statistics, const Tensor& x,
                        const Operands& in, double eps) {
  const int64_t count = x.size(1);
  const Tensor weight = as_contiguous(in.weight);
  const Tensor bias =
      in.bias.defined() ? as_contiguous(in.bias) : kernels::filled({count}, 0, x.dtype());
  T* scale = elements<T>(statistics) + count;
  const Scratch<T> factor(count);
  for (int64_t c = 0; c < count; ++c) {
    scale[c] = 1 / std::sqrt(scale[c] + static_cast<T>(eps));
    factor[c] = weight.defined() ? scale[c] * elements<T>(weight)[c] : scale[c];
  }
  kernels::channel_affine<T>(
      elements<T>(out), {elements<T>(x), elements<T>(statistics), factor.data(), elements<T>(bias)},
      channels_of(x));
}

void update_running_stats(const Tensor& running_mean, const Tensor& running_var,
                          const Tensor& moments, int64_t samples, double momentum, CallSite site) {
  const NoGradGuard no_grad;
  const double unbiased = static_cast<double>(samples) / static_cast<double>(samples - 1);
  WriteBatch writes(site, 2);
  writes.add_copy(running_mean, running_mean * (1 - momentum) + moments[0] * momentum);
  writes.add_copy(running_var, running_var * (1 - momentum) + moments[1] * (momentum * unbiased));
  writes.commit();
}

}  // namespace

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
  const Tensor out = allocate(x.shape(), in.x.dtype());
  const int64_t rows = x.numel() > 0 ? x.numel() / normalized_shape.numel() : 0;
  const Tensor statistics = allocate({rows, 2}, out.dtype());
  if (rows > 0) {
    kernels::visit_float(out.dtype(),
                         [&]<class T>() { normalize_rows<T>(out, statistics, in, options.eps); });
  }
  return record_and_cast<LayerNormNode>(out, in, statistics, options.eps, normalized_shape.ndim());
}

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, const BatchNormOptions& options,
                  CallSite site) {
  const OpScope scope("batch_norm", {x, if_defined(running_mean), if_defined(running_var),
                                     if_defined(weight), if_defined(bias)});
  check_batch_norm(x, running_mean, running_var, options);
  const Operands in = checked_operands(x, weight, bias, {x.size(1)}, options.eps);
  const Tensor out = allocate(x.shape(), in.x.dtype());
  const Tensor moments = allocate({2, x.size(1)}, out.dtype());
  if (x.numel() == 0) {
    return record_and_cast<BatchNormNode>(out, in, moments, options.eps, options.training);
  }
  const Tensor values = as_contiguous(in.x);
  if (options.training) {
    kernels::visit_float(out.dtype(),
                         [&]<class T>() { measure_mean_and_variance<T>(moments, values); });
  } else {
    kernels::copy(moments[0], running_mean);
    kernels::copy(moments[1], running_var);
  }
  const Tensor statistics = kernels::copy_of(moments);
  kernels::visit_float(out.dtype(), [&]<class T>() {
    normalize_channels<T>(out, statistics, values, in, options.eps);
  });
  Tensor result =
      record_and_cast<BatchNormNode>(out, in, statistics, options.eps, options.training);
  if (options.training && running_mean.defined()) {
    update_running_stats(running_mean, running_var, moments, x.numel() / x.size(1),
                         options.momentum, site);
  }
  return result;
}

}  // namespace tapegrad
