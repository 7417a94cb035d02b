#pragma once

#include <string>
#include <utility>

#include "grad_ops/src/gradcheck/check_op/subject.h"

// The checks of `check_op`, which names them. An exception from one fails it.
namespace tapegrad::op_checks {

inline OpCheck failed(std::string detail) {
  return {.outcome = OpCheckOutcome::Failed, .detail = std::move(detail)};
}

inline OpCheck skipped(std::string reason) {
  return {.outcome = OpCheckOutcome::Skipped, .detail = std::move(reason)};
}

/// Passed if `faults` is empty.
inline OpCheck failed_if(std::string faults) {
  return faults.empty() ? OpCheck() : failed(std::move(faults));
}

/// The fault that `trial` returns, or what it throws. An interrupt is thrown on.
std::string fault_of(FunctionRef<std::string()> trial);

/// Adds a line to `faults` if `trial` has one.
void note_fault(std::string& faults, const std::string& label, FunctionRef<std::string()> trial);

// derivatives.cpp
OpCheck first_order(const Subject& op);
OpCheck second_order(const Subject& op);
OpCheck forward_mode(const Subject& op);

// layouts.cpp
OpCheck strided_inputs(const Subject& op);
OpCheck empty_inputs(const Subject& op);

// repeats.cpp
OpCheck each_input_alone(const Subject& op);
OpCheck inputs_unchanged(const Subject& op);
OpCheck thread_counts(const Subject& op);

}  // namespace tapegrad::op_checks
