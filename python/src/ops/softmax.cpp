#include <tapegrad/softmax.h>

#include "python/src/binding/binder.h"

namespace tapegrad::python {

void bind_softmax(const Binder& bind) {
  bind.op("softmax(x, axis)", "exp(x) / sum(exp(x)) along an axis.", softmax);
  bind.op("log_softmax(x, axis)", "log(softmax(x, axis)), without the underflow.", log_softmax);
  bind.op(
      "cross_entropy(logits, labels, reduction='mean', ignore_index=-100, label_smoothing=0.0, "
      "weight=None)",
      "-log_softmax(logits, 1) at each label, or weighted by probabilities of the logits' shape.",
      [](In logits, In labels, Reduction reduction, int64_t ignore_index, double label_smoothing,
         Maybe weight) {
        return cross_entropy(logits, labels,
                             {reduction, ignore_index, label_smoothing, or_undefined(weight)});
      });
}

}  // namespace tapegrad::python
