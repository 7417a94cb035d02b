// Reductions, linear algebra, and the ops that layers are made of.

#include <tapegrad/attention.h>
#include <tapegrad/convolution.h>
#include <tapegrad/linalg.h>
#include <tapegrad/normalization.h>
#include <tapegrad/reductions.h>
#include <tapegrad/softmax.h>

#include "python/src/binding/binder.h"

namespace tapegrad::python {
namespace {

void bind_reductions(const Binder& bind) {
  bind.op("sum(x, axes=None, keepdim=False)", "The sum. Bool and integers give int64.", sum);
  bind.op("mean(x, axes=None, keepdim=False)", "The mean. Bool and integers give float32.", mean);
  bind.op("prod(x, axes=None, keepdim=False)", "The product. Bool and integers give int64.", prod);
  bind.op("max(x, axes=None, keepdim=False)", "The largest element. Ties share the gradient.", max);
  bind.op("min(x, axes=None, keepdim=False)", "The smallest element. Ties share the gradient.",
          min);
  bind.op("argmax(x, axes=None, keepdim=False)", "The position of the first largest element.",
          argmax);
  bind.op("argmin(x, axes=None, keepdim=False)", "The position of the first smallest element.",
          argmin);
  bind.op("logsumexp(x, axes=None, keepdim=False)", "log(sum(exp(x))), without overflow.",
          logsumexp);
  bind.op("all(x, axes=None, keepdim=False)", "Whether no element is zero.", all);
  bind.op("any(x, axes=None, keepdim=False)", "Whether some element is not zero.", any);
  bind.op("var(x, axes=None, ddof=0, keepdim=False)",
          "The sum of squared distances from the mean, over the count less ddof.",
          [](In x, const Axes& axes, int64_t ddof, bool keepdim) {
            return var(x, axes, {ddof, keepdim});
          });
  bind.op("stddev(x, axes=None, ddof=0, keepdim=False)", "The square root of var.",
          [](In x, const Axes& axes, int64_t ddof, bool keepdim) {
            return stddev(x, axes, {ddof, keepdim});
          });
  bind.op("norm(x, axes=None, ord=2.0, keepdim=False)", "sum(abs(x) ** ord) ** (1 / ord).",
          [](In x, const Axes& axes, double ord, bool keepdim) {
            return norm(x, axes, {ord, keepdim});
          });
}

void bind_linear_algebra(const Binder& bind) {
  bind.op("matmul(a, b)", "a @ b. The axes before the last two are a batch.", matmul);
  bind.op("linear(x, weight, bias=None)", "x @ weight.T + bias.",
          [](In x, In weight, Maybe bias) { return linear(x, weight, or_undefined(bias)); });
  bind.op("outer(a, b)", "out[i][j] = a[i] * b[j], of the flattened operands.", outer);
  bind.op("solve(a, b)", "The x for which a @ x is b.", solve);
  bind.op("inv(a)", "The inverse of each matrix.", inv);
  bind.op("cholesky(a)", "The lower triangular factor of a positive definite matrix.", cholesky);
  bind.op("slogdet(a) -> SignAndLogDet", "The determinant, as sign * exp(logabsdet).", [](In a) {
    const SignAndLogDet result = slogdet(a);
    return TensorPair{"SignAndLogDet", result.sign, result.logabsdet};
  });
}

void bind_softmax(const Binder& bind) {
  bind.op("softmax(x, axis)", "exp(x) / sum(exp(x)) along an axis.", softmax);
  bind.op("log_softmax(x, axis)", "log(softmax(x, axis)), without the underflow.", log_softmax);
  bind.op(
      "cross_entropy(logits, labels, reduction='mean', ignore_index=-100, label_smoothing=0.0, "
      "weight=None)",
      "-log_softmax(logits, 1) at each label.",
      [](In logits, In labels, Reduction reduction, int64_t ignore_index, double label_smoothing,
         Maybe weight) {
        return cross_entropy(logits, labels,
                             {reduction, ignore_index, label_smoothing, or_undefined(weight)});
      });
  bind.op(
      "scaled_dot_product_attention(query, key, value, is_causal=False, mask=None, scale=None)",
      "softmax(query @ key.T * scale) @ value. A bool mask is true where a query may see a key.",
      [](In query, In key, In value, bool is_causal, Maybe mask, std::optional<double> scale) {
        return scaled_dot_product_attention(query, key, value,
                                            {is_causal, or_undefined(mask), scale});
      });
}

void bind_images(const Binder& bind) {
  bind.op("conv2d(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1)",
          "Cross-correlates x [N, C, H, W] with weight [out, C / groups, height, width].",
          [](In x, In weight, Maybe bias, Size2d stride, Size2d padding, Size2d dilation,
             int64_t groups) {
            return conv2d(x, weight, or_undefined(bias), {stride, padding, dilation, groups});
          });
  bind.op("max_pool2d(x, kernel_size, stride=None, padding=0)",
          "The largest element of each window.",
          [](In x, Size2d kernel_size, std::optional<Size2d> stride, Size2d padding) {
            return max_pool2d(x, kernel_size, {stride, padding});
          });
  bind.op("avg_pool2d(x, kernel_size, stride=None, padding=0, count_include_pad=True)",
          "The mean of each window.",
          [](In x, Size2d kernel_size, std::optional<Size2d> stride, Size2d padding,
             bool count_include_pad) {
            return avg_pool2d(x, kernel_size, {stride, padding, count_include_pad});
          });
}

void bind_normalization(const Binder& bind) {
  bind.op("layer_norm(x, normalized_shape, weight=None, bias=None, eps=1e-5)",
          "Normalises over the last axes, whose sizes are normalized_shape.",
          [](In x, const Shape& normalized_shape, Maybe weight, Maybe bias, double eps) {
            return layer_norm(x, normalized_shape, or_undefined(weight), or_undefined(bias), {eps});
          });
  bind.op(
      "batch_norm(x, running_mean: Tensor | None, running_var: Tensor | None, weight=None, "
      "bias=None, training=False, momentum=0.1, eps=1e-5)",
      "Normalises each channel of x [N, C, ...]. Training updates the running statistics in place.",
      [](In x, const std::optional<OwnTensor>& running_mean,
         const std::optional<OwnTensor>& running_var, Maybe weight, Maybe bias, bool training,
         double momentum, double eps, CallSite site) {
        return batch_norm(x, running_mean.value_or(OwnTensor()), running_var.value_or(OwnTensor()),
                          or_undefined(weight), or_undefined(bias), {training, momentum, eps},
                          site);
      });
}

}  // namespace

void bind_numerics(const Binder& bind) {
  bind_reductions(bind);
  bind_linear_algebra(bind);
  bind_softmax(bind);
  bind_images(bind);
  bind_normalization(bind);
}

}  // namespace tapegrad::python
