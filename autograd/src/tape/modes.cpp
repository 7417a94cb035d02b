#include <tapegrad/modes.h>

#include "tensor/src/core/raw_access.h"
#include "tensor/src/threads/thread_state.h"

namespace tapegrad {
namespace {

bool& flag_of(detail::Mode mode) {
  switch (mode) {
    case detail::Mode::Grad: return thread_state.grad_enabled;
    case detail::Mode::PreserveSaved: return thread_state.preserve_saved;
    default: return thread_state.detect_anomaly;
  }
}

}  // namespace

detail::ModeGuard::ModeGuard(Mode mode, bool on) noexcept
    : mode_(mode), previous_(std::exchange(flag_of(mode), on)) {
  if (mode == Mode::Grad && previous_ && !on && thread_state.op == nullptr) ++raw_access_count;
}

detail::ModeGuard::~ModeGuard() { flag_of(mode_) = previous_; }

bool is_grad_enabled() noexcept { return thread_state.grad_enabled; }

}  // namespace tapegrad
