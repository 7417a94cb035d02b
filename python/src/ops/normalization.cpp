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
}

}  // namespace tapegrad::python
