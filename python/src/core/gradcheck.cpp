#include <tapegrad/gradcheck.h>

#include "python/src/binding/binder.h"
#include "python/src/binding/callbacks.h"

namespace tapegrad::python {
namespace {

template <GradcheckReport (*Check)(const GradcheckFunction&, const TensorList&,
                                   const GradcheckOptions&)>
nb::object run_check(nb::handle function, const TensorList& inputs,
                     const GradcheckOptions& options) {
  return to_python(Check(function_to_check(function), inputs, options));
}

}  // namespace

void bind_gradcheck(const Binder& bind) {
  bind.function("_gradcheck(function, inputs, options) -> GradcheckReport", "",
                run_check<gradcheck>);
  bind.function("_gradgradcheck(function, inputs, options) -> GradcheckReport", "",
                run_check<gradgradcheck>);
}

}  // namespace tapegrad::python
