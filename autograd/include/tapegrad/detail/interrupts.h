#pragma once

#include <exception>

namespace tapegrad::detail {

/// For a language binding. A backward pass calls it after each node, and stops if it throws.
using InterruptCheck = void (*)();

void set_interrupt_check(InterruptCheck check) noexcept;

/// What an exception from users' code means, to a check that tries that code on inputs of its own.
enum class ThrownFor {
  /// The user wants to stop, as by Ctrl-C. No check may swallow it.
  Interrupt,
  /// The code refuses these arguments with an error about shapes, indices or values.
  Refusal,
  Fault,
};

ThrownFor reason_for(const std::exception& error);

/// For a language binding, which knows its own exceptions. It answers Fault for any other.
void set_exception_classifier(ThrownFor (*classify)(const std::exception&)) noexcept;

}  // namespace tapegrad::detail
