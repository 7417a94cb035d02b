#include <tapegrad/attention.h>

#include "python/src/binding/binder.h"

namespace tapegrad::python {

template <>
inline constexpr const char* kTakes<CausalAlign> = "CausalAlign";

CausalAlign read(Argument argument, As<CausalAlign>) {
  return static_cast<CausalAlign>(read_choice(argument, {"start", "end"}));
}

void bind_attention(const Binder& bind) {
  bind.op(
      "scaled_dot_product_attention(query, key, value, is_causal=False, mask=None, scale=None, "
      "dropout_p=0.0, enable_gqa=False, causal_align='start')",
      "softmax(query @ key.T * scale) @ value. A bool mask is true where a query may see a key.",
      [](In query, In key, In value, bool is_causal, Maybe mask, std::optional<double> scale,
         double dropout_p, bool enable_gqa, CausalAlign align) {
        return scaled_dot_product_attention(
            query, key, value,
            {is_causal, or_undefined(mask), scale, dropout_p, enable_gqa, align});
      });
}

}  // namespace tapegrad::python
