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
    // Users' code may have left out the whole gradient, and even a slope of 1 would not show.
    const bool is_drowned =
        probe.has_user_rules() && findings.widest_tolerance > 0.25 + probe.allowed().given_atol;
    if (is_drowned) {
      report.verdict = GradcheckVerdict::Inconclusive;
      report.failed = report.checked;
    }
    report.diagnosis =
        is_drowned ? "backward gives only zeros, and the output's rounding would hide any slope; "
                     "take away a constant offset"
                   : "EVERY SLOPE IS ZERO here, both ways, so this says little about backward";
  } else if (report.verdict == GradcheckVerdict::WrongGradient && !has_cause) {
    const std::string form = describe_error(probe, findings);
    if (!form.empty()) add_to_diagnosis(report, "the gradient " + form);
    if (suspects == Suspects::None) return;
    add_to_diagnosis(report,
                     "no single op was found at fault; a value may have left the tape unseen, as "
                     "through data(), inside fuse or in an inner derivative");
  } else if (report.verdict == GradcheckVerdict::NotFinite && suspects == Suspects::None) {
    report.diagnosis = "keep x inside the domain of the function and of its derivative";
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
