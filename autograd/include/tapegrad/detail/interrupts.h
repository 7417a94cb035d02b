#pragma once

#include <tapegrad/call_site.h>

#include <exception>

// What a language binding tells the library of the code that it runs.
namespace tapegrad::detail {

/// A backward pass calls it after each node, and stops if it throws.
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

/// The binding knows its own exceptions, and answers Fault for any other.
void set_exception_classifier(ThrownFor (*classify)(const std::exception&)) noexcept;

/// The line of the binding's language that is running, or without a binding `in_cpp`.
CallSite running_line(CallSite in_cpp);

void set_line_finder(CallSite (*find)()) noexcept;

}  // namespace tapegrad::detail
