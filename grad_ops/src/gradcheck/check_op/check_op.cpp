#include <tapegrad/check_op.h>
#include <tapegrad/detail/interrupts.h>

#include <algorithm>
#include <ostream>
#include <sstream>

#include "grad_ops/src/gradcheck/check.h"
#include "grad_ops/src/gradcheck/check_op/checks.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad {
namespace op_checks {
namespace {

constexpr std::pair<const char*, OpCheck (*)(const Subject&)> kChecks[] = {
    {"first order", first_order},           {"second order", second_order},
    {"forward mode", forward_mode},         {"strided inputs", strided_inputs},
    {"each input alone", each_input_alone}, {"empty inputs", empty_inputs},
    {"inputs unchanged", inputs_unchanged}, {"thread counts", thread_counts},
};

}  // namespace

std::string fault_of(FunctionRef<std::string()> trial) {
  try {
    return trial();
  } catch (const std::exception& error) {
    if (detail::reason_for(error) == detail::ThrownFor::Interrupt) throw;
    return join("it threw: ", error.what());
  }
}

void note_fault(std::string& faults, const std::string& label, FunctionRef<std::string()> trial) {
  const std::string fault = fault_of(trial);
  if (!fault.empty()) faults += join(faults.empty() ? "" : "\n", label, ": ", fault);
}

}  // namespace op_checks

CheckOpReport check_op(const GradcheckFunction& function, const TensorList& inputs,
                       const GradcheckOptions& options) {
  if (!function) throw ValueError("check_op: got an empty function; pass the one to check");
  {
    // Bad options are the caller's mistake, and must not be taken for a fault of the op.
    const ScopedValue name(thread_state.op, "check_op");
    check_options(options);
  }
  const CallbackScope ops_keep_their_names;
  const EnableGradGuard recording;
  const op_checks::Subject op(function, inputs.tensors(), options);
  if (std::ranges::none_of(op.plain().outputs, &Tensor::defined)) {
    throw ValueError("check_op: the function returned no tensor; return the op's results");
  }
  // Empty and broadcast inputs may rightly give NaN.
  const ScopedValue allows_nan(thread_state.detect_anomaly, false);
  CheckOpReport report;
  for (const auto& entry : op_checks::kChecks) {
    OpCheck found;
    const std::string thrown = op_checks::fault_of([&] {
      found = entry.second(op);
      return std::string();
    });
    report.checks.push_back(thrown.empty() ? found : op_checks::failed(thrown));
    report.checks.back().name = entry.first;
  }
  return report;
}

CheckOpReport::operator bool() const noexcept {
  return std::ranges::count(checks, OpCheckOutcome::Failed, &OpCheck::outcome) == 0;
}

std::string to_string(const CheckOpReport& report) {
  std::string text = report ? "check_op passed\n" : "check_op failed\n";
  for (const auto& [name, outcome, details] : report.checks) {
    if (outcome == OpCheckOutcome::Passed) {
      text += join("  passed   ", name, "\n");
    } else if (outcome == OpCheckOutcome::Skipped) {
      // Of a refusal from Python, the last line: the rest is its traceback.
      text += join("  skipped  ", name, ": ", details.substr(details.rfind('\n') + 1), "\n");
    } else {
      text += join("  FAILED   ", name, "\n");
      std::istringstream lines(details);
      for (std::string line; std::getline(lines, line);) text += join("    ", line, "\n");
    }
  }
  return text;
}

std::ostream& operator<<(std::ostream& out, const CheckOpReport& report) {
  return out << to_string(report);
}

}  // namespace tapegrad
