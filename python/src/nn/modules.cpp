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
    const nb::object name = slot[0], is_parameter = slot[1], x = slot[2];
    detail::add_flat_tensor(module, read(argument.item(name), As<std::string>()),
                            read(argument.item(is_parameter), As<bool>()),
                            read(argument.item(x), As<OwnTensor>()));
  }
  return module;
}

void bind_modules(const nb::module_& module) {
  const Binder bind(module, {});
  bind.function("tensor_id(x) -> int", "", [](Self x) -> nb::object {
    return nb::int_(reinterpret_cast<uintptr_t>(detail::tensor_id(x)));
  });
  bind.long_function("to(module, dtype)", "",
                     [](FlatModule& self, DType dtype) { self.to(dtype); });
  bind.long_function("load_state_dict(module, state)", "",
                     [](FlatModule& self, const StateDict& state, CallSite site) {
                       self.load_state_dict(state, site);
                     });
  bind.function("gradcheck(module, function, inputs, options) -> GradcheckReport", "",
                [](FlatModule& self, nb::handle function, const TensorList& inputs,
                   const GradcheckOptions& options) {
                  return to_python(gradcheck(self, function_to_check(function), inputs, options));
                });
}

}  // namespace tapegrad::python
