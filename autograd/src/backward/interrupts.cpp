#include <tapegrad/detail/interrupts.h>
#include <tapegrad/errors.h>

#include <atomic>

#include "autograd/src/backward/engine.h"

namespace tapegrad {
namespace {

constinit std::atomic<detail::InterruptCheck> interrupt_check{nullptr};
constinit std::atomic<detail::ThrownFor (*)(const std::exception&)> exception_classifier{nullptr};
constinit std::atomic<CallSite (*)()> line_finder{nullptr};

template <class... Types>
bool is_one_of(const std::exception& error) {
  return (... || (dynamic_cast<const Types*>(&error) != nullptr));
}

}  // namespace

void detail::set_interrupt_check(InterruptCheck check) noexcept { interrupt_check = check; }

void check_for_interrupt() {
  if (const detail::InterruptCheck check = interrupt_check.load(std::memory_order_relaxed)) check();
}

void detail::set_exception_classifier(ThrownFor (*classify)(const std::exception&)) noexcept {
  exception_classifier = classify;
}

detail::ThrownFor detail::reason_for(const std::exception& error) {
  if (is_one_of<ShapeError, IndexError, ValueError, std::invalid_argument>(error)) {
    return ThrownFor::Refusal;
  }
  const auto classify = exception_classifier.load();
  return classify != nullptr ? classify(error) : ThrownFor::Fault;
}

void detail::set_line_finder(CallSite (*find)()) noexcept { line_finder = find; }

CallSite detail::running_line(CallSite in_cpp) {
  const auto find = line_finder.load();
  return find != nullptr ? find() : in_cpp;
}

}  // namespace tapegrad
