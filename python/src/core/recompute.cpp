#include <tapegrad/recompute.h>

#include "python/src/binding/binder.h"
#include "python/src/binding/callbacks.h"

namespace tapegrad::python {
namespace {

Tensors recompute_callable(Argument f, const TensorList& inputs) {
  if (PyCallable_Check(f.value.ptr()) == 0) f.refuse("a callable");
  const auto call = [kept = Kept::callback(f.value)](const Tensors& given) -> TensorList {
    return with_gil(
        [&] { return returned_tensors(kept.get()(*to_python(given)), "recompute: its function"); });
  };
  return recompute(call, inputs);
}

}  // namespace

void bind_recompute(const Binder& bind) {
  bind.function("recompute(f: Callable[..., Tensor | Sequence[Tensor]], inputs)",
                "The outputs of f(*inputs) as a list, without the tensors that its ops save: "
                "backward runs f again to get them. f must then give the same results, and may "
                "write only to tensors that it makes.",
                recompute_callable);
}

}  // namespace tapegrad::python
