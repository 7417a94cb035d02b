#pragma once

#include <tapegrad/call_site.h>

namespace tapegrad {

/// The op that wrote, and where it was called.
struct WriteSite {
  const char* op = "";
  CallSite call;
};

}  // namespace tapegrad
