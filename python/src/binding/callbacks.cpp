#include "python/src/binding/callbacks.h"

#include "python/src/binding/to_python.h"

namespace tapegrad::python {

Tensor returned_tensor(nb::handle result, const char* who) {
  if (result.is_none()) return {};
  if (const Tensor* x = tensor_in(result)) return *x;
  throw DTypeError(std::string(who) + " gave a value of type " + Py_TYPE(result.ptr())->tp_name +
                   " where a Tensor is needed");
}

Tensors returned_tensors(nb::handle result, const char* who) {
  if (!PyList_Check(result.ptr()) && !PyTuple_Check(result.ptr())) {
    return {returned_tensor(result, who)};
  }
  Tensors tensors;
  for (const nb::handle item : result) tensors.push_back(returned_tensor(item, who));
  return tensors;
}

GradcheckFunction function_to_check(nb::handle function) {
  return [function](const Tensors& inputs) -> TensorList {
    return returned_tensors(function(*to_python(inputs)), "the function to check");
  };
}

GradcheckOptions read(Argument argument, As<GradcheckOptions>) {
  const auto field = [&](size_t place, auto type) {
    const nb::object value = argument.value[place];
    return read(argument.item(value), type);
  };
  return {field(0, As<double>()), field(1, As<double>()),   field(2, As<double>()),
          field(3, As<bool>()),   field(4, As<uint64_t>()), field(5, As<bool>()),
          field(6, As<DType>())};
}

nb::object to_python(const GradcheckReport& report) {
  const auto element = [](const GradcheckElement& which) {
    return package_attribute("_results", "GradcheckElement")(which.tensor, to_python(which.index),
                                                             which.imaginary);
  };
  constexpr const char* kVerdicts[] = {"passed", "kink", "wrong_gradient", "not_finite",
                                       "inconclusive"};
  return package_attribute("_results", "GradcheckReport")(
      kVerdicts[static_cast<int>(report.verdict)], report.checked, report.failed,
      element(report.input), element(report.output), report.analytic, report.numerical,
      report.left_slope, report.right_slope, report.tolerance, report.projected, report.order,
      to_python(to_string(report)), to_python(report.op), to_python(report.site),
      to_python(report.diagnosis), report.sensitivity);
}

}  // namespace tapegrad::python
