#pragma once

#include <string>

// What a language binding needs to make the library behave as its users expect.
namespace tapegrad::detail {

/// Receives each warning, on the thread that made the call. It may throw.
using WarningHandler = void (*)(const std::string& message);

/// Returns the previous handler. Null stands for the default, which logs each message once.
WarningHandler set_warning_handler(WarningHandler handler) noexcept;

}  // namespace tapegrad::detail
