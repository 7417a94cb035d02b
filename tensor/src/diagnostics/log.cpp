#include "tensor/src/diagnostics/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <tapegrad/detail/fork_safe_mutex.h>

#include <cstdlib>
#include <memory>
#include <mutex>
#include <string>

#include "tensor/src/threads/once.h"

namespace tapegrad {
namespace {

static_assert(static_cast<int>(LogLevel::Trace) == spdlog::level::trace &&
              static_cast<int>(LogLevel::Warning) == spdlog::level::warn);

spdlog::level::level_enum level_from_environment() {
  const char* text = std::getenv("TAPEGRAD_LOG");
  if (text == nullptr || *text == '\0') return spdlog::level::warn;
  const std::string name = text;
  const auto level = spdlog::level::from_str(name);
  if (level != spdlog::level::off || name == "off") return level;
  write_log_line(LogLevel::Warning,
                 "TAPEGRAD_LOG is '" + name + "'; use trace, debug, info, warn, error or off");
  return spdlog::level::warn;
}

}  // namespace

bool log_enabled(LogLevel level) {
  return static_cast<int>(level) >= once([] { return level_from_environment(); });
}

void write_log_line(LogLevel level, std::string_view line) {
  // Not registered with spdlog, nor under its console lock, so the host program's loggers and ours
  // leave each other alone.
  spdlog::logger& logger = once([] {
    spdlog::logger made("tapegrad", std::make_shared<spdlog::sinks::stderr_sink_st>());
    made.set_level(spdlog::level::trace);
    return made;
  });
  static constinit detail::ForkSafeMutex mutex;
  const std::lock_guard lock(mutex);
  logger.log(static_cast<spdlog::level::level_enum>(level),
             spdlog::string_view_t(line.data(), line.size()));
}

}  // namespace tapegrad
