// What _copying.py needs of the engine to copy and pickle tensors.

#include <tapegrad/detail/shared_storage.h>

#include <cstdint>

#include "python/src/binding/binder.h"

namespace tapegrad::python {
namespace {

nb::object place_of(Self x) {
  const auto place = detail::place_in_storage(x);
  if (!place) return nb::none();
  return nb::make_tuple(reinterpret_cast<uintptr_t>(place->storage), to_python(place->base),
                        place->offset, place->is_whole);
}

void rebind(Argument x, Self other) { read_instance<Tensor>(x, "a Tensor") = other; }

}  // namespace

void bind_copying(const Binder& bind) {
  bind.function("_place_in_storage(x) -> tuple[int, Tensor | None, int, bool] | None", "",
                place_of);
  bind.function("_strided_view(host, shape, strides, offset) -> Tensor | None", "",
                detail::strided_view);
  bind.function("_rebind(x: Tensor, other)", "", rebind);
  bind.method("__reduce__(x) -> tuple[Any, ...]", "", [](Self x) -> nb::object {
    return package_attribute("_copying", "reduce_tensor")(to_python(x));
  });
  bind.method("__copy__(x) -> Tensor", "", [](Self x) -> nb::object {
    return nb::module_::import_("copy").attr("deepcopy")(to_python(x));
  });
}

}  // namespace tapegrad::python
