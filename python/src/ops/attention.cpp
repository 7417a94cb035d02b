#include <tapegrad/attention.h>

#include "python/src/binding/binder.h"

namespace tapegrad::python {

void bind_attention(const Binder& bind) {
  bind.op(
      "scaled_dot_product_attention(query, key, value, is_causal=False, mask=None, scale=None)",
      "softmax(query @ key.T * scale) @ value. A bool mask is true where a query may see a key.",
      [](In query, In key, In value, bool is_causal, Maybe mask, std::optional<double> scale) {
        return scaled_dot_product_attention(query, key, value,
                                            {is_causal, or_undefined(mask), scale});
      });
}

}  // namespace tapegrad::python
