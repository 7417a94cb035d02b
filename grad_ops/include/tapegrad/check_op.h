#pragma once

#include <tapegrad/gradcheck.h>

#include <iosfwd>
#include <string>
#include <vector>

namespace tapegrad {

enum class OpCheckOutcome { Passed, Failed, Skipped };

struct OpCheck {
  /// "first order", "second order", "forward mode", "strided inputs", "each input alone",
  /// "empty inputs", "inputs unchanged" or "thread counts".
  std::string name = {};
  OpCheckOutcome outcome = OpCheckOutcome::Passed;
  /// What failed, or why the check was skipped. For the first two, the text of gradcheck's report.
  std::string detail = {};
};

struct CheckOpReport {
  std::vector<OpCheck> checks = {};

  /// Whether no check failed.
  explicit operator bool() const noexcept;
};

std::string to_string(const CheckOpReport& report);
std::ostream& operator<<(std::ostream& out, const CheckOpReport& report);

/// Checks that `function`, such as a CustomOp, keeps the promises of tapegrad's own ops. It works
/// on copies in the options' dtype, and turns on `fast` for large ones. An exception from the
/// first, plain forward and backward reaches the caller; a later one fails its check.
[[nodiscard]] CheckOpReport check_op(const GradcheckFunction& function, const TensorList& inputs,
                                     const GradcheckOptions& options = {});

}  // namespace tapegrad
