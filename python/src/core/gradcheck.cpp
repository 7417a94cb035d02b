#include <tapegrad/check_op.h>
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

nb::object run_check_op(nb::handle function, const TensorList& inputs,
                        const GradcheckOptions& options) {
  const CheckOpReport report = check_op(function_to_check(function), inputs, options);
  constexpr const char* kOutcomes[] = {"passed", "failed", "skipped"};
  nb::list checks;
  for (const auto& [name, outcome, details] : report.checks) {
    checks.append(package_attribute("_results", "OpCheck")(
        to_python(name), kOutcomes[static_cast<int>(outcome)], to_python(details)));
  }
  return package_attribute("_results", "CheckOpReport")(nb::tuple(checks),
                                                        to_python(to_string(report)));
}

}  // namespace

void bind_gradcheck(const Binder& bind) {
  bind.function("_gradcheck(function, inputs, options) -> GradcheckReport", "",
                run_check<gradcheck>);
  bind.function("_gradgradcheck(function, inputs, options) -> GradcheckReport", "",
                run_check<gradgradcheck>);
  bind.function("_check_op(function, inputs, options) -> CheckOpReport", "", run_check_op);
}

}  // namespace tapegrad::python
