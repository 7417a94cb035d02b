#pragma once

namespace tapegrad::detail {

/// For a language binding. A backward pass calls it after each node, and stops if it throws.
using InterruptCheck = void (*)();

void set_interrupt_check(InterruptCheck check) noexcept;

}  // namespace tapegrad::detail
