// Internal interface, open to autograd/.
#pragma once

#include <string_view>

namespace tapegrad {

enum class LogLevel { Trace, Debug, Info, Warning };

/// Whether `TAPEGRAD_LOG` asks for this level. Without it, only warnings are written.
bool log_enabled(LogLevel level);

/// Writes a line to standard error if the level is enabled.
void log_message(LogLevel level, std::string_view message);

}  // namespace tapegrad
