#pragma once

#include <tapegrad/gradcheck.h>

#include "python/src/binding/from_python.h"

// What passes between the library and the Python functions that it calls back.
namespace tapegrad::python {

/// The Tensor that `who` returned; undefined for None.
Tensor returned_tensor(nb::handle result, const char* who);

/// The same for one tensor, or a list or tuple of them.
Tensors returned_tensors(nb::handle result, const char* who);

/// Calls `function(*inputs)`. It needs the GIL, and must not outlive `function`.
GradcheckFunction function_to_check(nb::handle function);

/// From a tuple of the fields, in order.
GradcheckOptions read(Argument argument, As<GradcheckOptions>);

nb::object to_python(const GradcheckReport& report);

}  // namespace tapegrad::python
