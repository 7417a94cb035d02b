#include "tensor/src/diagnostics/warn.h"

#include <tapegrad/detail/hosting.h>

#include <atomic>

#include "tensor/src/diagnostics/log.h"

namespace tapegrad {
namespace {

constinit std::atomic<detail::WarningHandler> warning_handler{nullptr};

}  // namespace

detail::WarningHandler detail::set_warning_handler(WarningHandler handler) noexcept {
  return warning_handler.exchange(handler);
}

void report_warning(const std::string& message) {
  if (const detail::WarningHandler handler = warning_handler.load()) return handler(message);
  bool is_new = false;
  intern(message, &is_new);
  if (is_new) log_message(LogLevel::Warning, message);
}

}  // namespace tapegrad
