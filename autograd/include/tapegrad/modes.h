#pragma once

#include <tapegrad/detail/misuse.h>

namespace tapegrad {
namespace detail {

enum class Mode { Grad, PreserveSaved, DetectAnomaly };

/// Sets one of this thread's modes until the end of the scope.
class ModeGuard {
 public:
  ModeGuard(const ModeGuard&) = delete;
  ModeGuard& operator=(const ModeGuard&) = delete;

 protected:
  ModeGuard(Mode mode, bool on) noexcept;
  ~ModeGuard();

 private:
  Mode mode_;
  bool previous_;
};

}  // namespace detail

/// Ops on this thread record nothing, and leaves may be written.
struct NoGradGuard : detail::ModeGuard {
  TAPEGRAD_NAMED_GUARD
  NoGradGuard() noexcept : ModeGuard(detail::Mode::Grad, false) {}
};

/// Turns recording back on, as inside a NoGradGuard, a hook or a custom op.
struct EnableGradGuard : detail::ModeGuard {
  TAPEGRAD_NAMED_GUARD
  EnableGradGuard() noexcept : ModeGuard(detail::Mode::Grad, true) {}
};

/// Writes on this thread first copy the values that they overwrite, so backward can still use them.
struct PreserveSavedGuard : detail::ModeGuard {
  TAPEGRAD_NAMED_GUARD
  PreserveSavedGuard() noexcept : ModeGuard(detail::Mode::PreserveSaved, true) {}
};

/// The first op on this thread to make a NaN, forward or backward, throws AutogradError.
struct DetectAnomalyGuard : detail::ModeGuard {
  TAPEGRAD_NAMED_GUARD
  DetectAnomalyGuard() noexcept : ModeGuard(detail::Mode::DetectAnomaly, true) {}
};

/// Whether ops on this thread are recorded.
bool is_grad_enabled() noexcept;

}  // namespace tapegrad
