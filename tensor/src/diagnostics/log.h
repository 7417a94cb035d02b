// Internal interface, open to autograd/.
#pragma once

#include <new>
#include <string_view>

#include "tensor/src/diagnostics/fail.h"

namespace tapegrad {

enum class LogLevel { Trace, Debug, Info, Warning };

/// Whether `TAPEGRAD_LOG` asks for this level. Without it, only warnings are written.
bool log_enabled(LogLevel level);

void write_log_line(LogLevel level, std::string_view line);

/// Writes a line to standard error if the level is enabled.
template <class... Parts>
void log_message(LogLevel level, const Parts&... parts) noexcept {
  try {
    if (log_enabled(level)) write_log_line(level, join(parts...));
  } catch (const std::bad_alloc&) {
    // The line is lost, rather than the rest of a write that is under way.
  }
}

}  // namespace tapegrad
