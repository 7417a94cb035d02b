#pragma once

namespace tapegrad {

/// Where a write or a call was made, for an error or a report. `file` must outlive the tensor.
struct CallSite {
  const char* file = "";
  int line = 0;

  /// As a default argument, the caller's file and line.
  static constexpr CallSite here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
};

}  // namespace tapegrad
