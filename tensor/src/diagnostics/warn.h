// Internal interface, open to all higher layers.
#pragma once

#include "tensor/src/diagnostics/fail.h"

namespace tapegrad {

void report_warning(const std::string& message);

/// Warns "op: parts…" of a call that works but misleads. Say what to write instead, and leave out
/// values that vary, since only equal messages are reported once. A Python user may turn warnings
/// into errors, so call this before changing anything, and with no lock held.
template <class... Parts>
[[gnu::cold, gnu::noinline]] void warn(const Parts&... parts) {
  report_warning(join(current_op(), ": ", parts...));
}

}  // namespace tapegrad
