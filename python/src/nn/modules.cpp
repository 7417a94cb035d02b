// What tapegrad.nn.Module needs the engine for.

#include "python/src/nn/modules.h"

#include <tapegrad/detail/flat_module.h>
#include <tapegrad/nn/gradcheck.h>

#include "python/src/binding/binder.h"
#include "python/src/binding/callbacks.h"

namespace tapegrad::python {

FlatModule read(Argument argument, As<FlatModule>) {
  FlatModule module;
  for (const nb::handle slot : read_items(argument, "a list of named tensors")) {
    const nb::object name = slot[0], is_parameter = slot[1], x = slot[2], is_saved = slot[3];
    detail::add_flat_tensor(module, read(argument.item(name), As<std::string>()),
                            read(argument.item(is_parameter), As<bool>()),
                            read(argument.item(is_saved), As<bool>()),
                            read(argument.item(x), As<OwnTensor>()));
  }
  return module;
}

template <class State>
nn::LoadResult load_into(FlatModule& module, const State& state, bool strict,
                         const std::string& prefix, CallSite site) {
  return module.load_state_dict(state, {strict, prefix}, site);
}

void bind_modules(const nb::module_& module) {
  const Binder bind(module, {});
  bind.function("tensor_id(x) -> int", "", [](Self x) -> nb::object {
    return nb::int_(reinterpret_cast<uintptr_t>(detail::tensor_id(x)));
  });
  bind.long_function("to(module, dtype)", "",
                     [](FlatModule& self, DType dtype) { self.to(dtype); });
  bind.long_function("load_state_dict(module, state, strict, prefix)", "", load_into<StateDict>);
  bind.long_function("load_from_reader(module, state, strict, prefix)", "", load_into<AnyReader>);
  bind.function("gradcheck(module, function, inputs, options) -> GradcheckReport", "",
                [](FlatModule& self, nb::handle function, const TensorList& inputs,
                   const GradcheckOptions& options) {
                  return to_python(gradcheck(self, function_to_check(function), inputs, options));
                });
}

}  // namespace tapegrad::python
