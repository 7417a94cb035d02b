#include "tensor/src/diagnostics/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <cstdlib>
#include <memory>
#include <string>

namespace tapegrad {
namespace {

static_assert(static_cast<int>(LogLevel::Trace) == spdlog::level::trace &&
              static_cast<int>(LogLevel::Warning) == spdlog::level::warn);

/// Not registered with spdlog, so the host program's loggers and ours leave each other alone.
spdlog::logger& logger() {
  static auto& instance = *[] {
    auto* made = new spdlog::logger("tapegrad", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_level(spdlog::level::trace);
    return made;
  }();
  return instance;
}

spdlog::level::level_enum level_from_environment() {
  const char* text = std::getenv("TAPEGRAD_LOG");
  if (text == nullptr || *text == '\0') return spdlog::level::warn;
  const std::string name = text;
  const auto level = spdlog::level::from_str(name);
  if (level != spdlog::level::off || name == "off") return level;
  logger().log(spdlog::level::warn,
               "TAPEGRAD_LOG is '" + name + "'; use trace, debug, info, warn, error or off");
  return spdlog::level::warn;
}

}  // namespace

bool log_enabled(LogLevel level) {
  static const auto threshold = level_from_environment();
  return static_cast<int>(level) >= threshold;
}

void log_message(LogLevel level, std::string_view message) {
  if (!log_enabled(level)) return;
  logger().log(static_cast<spdlog::level::level_enum>(level),
               spdlog::string_view_t(message.data(), message.size()));
}

}  // namespace tapegrad
