#include <tapegrad/sorting.h>

#include "python/src/binding/binder.h"

namespace tapegrad::python {

void bind_sorting(const Binder& bind) {
  bind.op("sort(x, axis=-1, descending=False)", "The elements in order. NaN counts as largest.",
          [](In x, int64_t axis, bool descending) { return sort(x, axis, {descending}); });
  bind.op("argsort(x, axis=-1, descending=False)",
          "The indices with which take_along_axis gives sort. Equal elements keep their order.",
          [](In x, int64_t axis, bool descending) { return argsort(x, axis, {descending}); });
  bind.op("topk(x, k, axis=-1, largest=True) -> TopkResult",
          "The k largest elements along an axis, the largest first, and where they were.",
          [](In x, int64_t k, int64_t axis, bool largest) {
            const TopkResult top = topk(x, k, axis, {largest});
            return TensorPair{"TopkResult", top.values, top.indices};
          });
}

}  // namespace tapegrad::python
