#include "grad_ops/src/gradcheck/check.h"

#include <cmath>

#include "grad_ops/src/gradcheck/blame/blame.h"
#include "grad_ops/src/gradcheck/blame/error_form.h"
#include "grad_ops/src/gradcheck/report_text.h"
#include "grad_ops/src/gradcheck/second_order.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/threads/thread_state.h"

namespace tapegrad {
namespace {

void explain(const Probe& probe, Findings& findings, Suspects suspects) {
  GradcheckReport& report = findings.report;
  const bool has_cause = suspects == Suspects::OnTheTape && assign_blame(probe, findings);
  if (report.checked == 0) {
    report.diagnosis = "no floating or complex output or input has any elements";
  } else if (report && !findings.has_slope) {
    report.diagnosis = "EVERY SLOPE IS ZERO here, both ways, so this says little about backward";
  } else if (report.verdict == GradcheckVerdict::WrongGradient && !has_cause) {
    const std::string form = describe_error(probe, findings);
    if (!form.empty()) add_to_diagnosis(report, "the gradient " + form);
    if (suspects == Suspects::None) return;
    add_to_diagnosis(report,
                     "no custom op, hook or detach() explains it; look for a tracked tensor "
                     "that is read or written through data()");
  }
}

}  // namespace

void check_options(const GradcheckOptions& options) {
  if (!(options.eps > 0 && options.atol >= 0 && options.rtol >= 0) ||
      !std::isfinite(options.eps + options.atol + options.rtol)) {
    fail<ValueError>("got eps ", options.eps, ", atol ", options.atol, " and rtol ", options.rtol,
                     "; all must be finite, eps positive and the tolerances not negative");
  }
  if (options.dtype != DType::Float64 && options.dtype != DType::Float32) {
    check_valid(options.dtype);
    fail<DTypeError>("dtype is ", options.dtype,
                     "; it needs Float64 or Float32, which complex inputs follow");
  }
}

GradcheckReport run_gradcheck(const GradcheckFunction& function, const std::vector<Tensor>& inputs,
                              const GradcheckOptions& options, Suspects suspects, int order) {
  check_options(options);
  const BackwardFunction checked =
      order == 2 ? backward_of(function, inputs, options) : BackwardFunction{function, inputs};
  const Probe probe(checked.function, checked.arguments, options);
  Findings findings = options.fast ? compare_projections(probe) : compare_every_derivative(probe);
  findings.report.order = order;
  if (options.adaptive) explain(probe, findings, suspects);
  return findings.report;
}

GradcheckReport gradcheck(const GradcheckFunction& function, const TensorList& inputs,
                          const GradcheckOptions& options) {
  const ScopedValue name(thread_state.op, "gradcheck");
  return run_gradcheck(function, inputs.tensors(), options, Suspects::OnTheTape);
}

GradcheckReport gradgradcheck(const GradcheckFunction& function, const TensorList& inputs,
                              const GradcheckOptions& options) {
  const ScopedValue name(thread_state.op, "gradgradcheck");
  return run_gradcheck(function, inputs.tensors(), options, Suspects::OnTheTape, 2);
}

}  // namespace tapegrad
