#pragma once

namespace tapegrad {

/// Where a write was made, for the error that blames it. `file` must outlive the tensor.
struct CallSite {
  const char* file = "";
  int line = 0;

  /// As a default argument, the place of the call.
  static constexpr CallSite here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
};

}  // namespace tapegrad
