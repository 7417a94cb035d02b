#include <tapegrad/normalization.h>

#include "python/src/binding/binder.h"

namespace tapegrad::python {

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
  bind.op("group_norm(x, num_groups, weight=None, bias=None, eps=1e-5)",
          "Normalises each sample of x [N, C, ...] over each group of channels.",
          [](In x, int64_t num_groups, Maybe weight, Maybe bias, double eps) {
            return group_norm(x, num_groups, or_undefined(weight), or_undefined(bias), {eps});
          });
  bind.op("rms_norm(x, normalized_shape, weight=None, eps=None)",
          "x / sqrt(mean(x ** 2) + eps) * weight, over the last axes.",
          [](In x, const Shape& normalized_shape, Maybe weight, std::optional<double> eps) {
            return rms_norm(x, normalized_shape, or_undefined(weight), {eps});
          });
  bind.op("normalize(x, p=2.0, axis=1, eps=1e-12)", "x / max(norm(x), eps) along the axis or axes.",
          [](In x, double p, const Axes& axis, double eps) {
            return normalize(x, {p, axis, eps});
          });
  bind.op("cosine_similarity(x1, x2, axis=1, eps=1e-8)",
          "The dot product along an axis, over the two norms, each of them at least eps.",
          [](In x1, In x2, int64_t axis, double eps) {
            return cosine_similarity(x1, x2, {axis, eps});
          });
}

}  // namespace tapegrad::python
