#include <tapegrad/check_gradient.h>

#include "python/src/binding/arrays.h"
#include "python/src/binding/binder.h"
#include "python/src/binding/callbacks.h"

namespace tapegrad::python {
namespace {

/// Calls `function` on x as a NumPy array, and copies its result. Errors start with `label`.
Tensor call_on_array(nb::handle function, const Tensor& x, const std::string& label) {
  nb::object result = function(to_python(x).attr("numpy")());
  if (result.is_none()) throw DTypeError(label + " is None; have the function return it");
  if (nb::hasattr(result, "toarray")) result = result.attr("toarray")();  // SciPy's sparse types.
  return copy_of_array(result, label, std::nullopt, DType::Float64);
}

template <bool IsGradient>
nb::object check_on_arrays(nb::handle value, nb::handle derivative, nb::handle x,
                           const GradcheckOptions& options) {
  const std::string name = IsGradient ? detail::kCheckGradient : detail::kCheckJacobian;
  for (const nb::handle function : {value, derivative}) {
    if (PyCallable_Check(function.ptr()) != 0) continue;
    throw DTypeError(name + ": got a value of type " + Py_TYPE(function.ptr())->tp_name +
                     " where a function is needed; pass the two functions, and then x");
  }
  const auto value_at = [&](const Tensor& at) {
    return call_on_array(value, at, name + ": the value");
  };
  const auto derivative_at = [&](const Tensor& at, const Shape& /*output*/) {
    return call_on_array(derivative, at, name + (IsGradient ? ": the gradient" : ": the Jacobian"));
  };
  const Tensor* tensor = tensor_in(x);
  const Tensor point =
      tensor != nullptr ? *tensor : copy_of_array(x, name + ": x", std::nullopt, DType::Float64);
  return to_python(detail::check_derivative(name.c_str(), value_at, derivative_at, point, options));
}

}  // namespace

void bind_check_gradient(const Binder& bind) {
  bind.function("_check_gradient(value, gradient, x, options) -> GradcheckReport", "",
                check_on_arrays<true>);
  bind.function("_check_jacobian(function, jacobian, x, options) -> GradcheckReport", "",
                check_on_arrays<false>);
}

}  // namespace tapegrad::python
