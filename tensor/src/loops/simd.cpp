#include "tensor/src/loops/simd.h"

#include <hwy/targets.h>

#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/log.h"

namespace tapegrad {
namespace {

/// Highway numbers better targets with lower bits.
int64_t targets_above(std::string_view cap) {
  if (cap.empty() || cap == "avx512") return 0;
  if (cap == "avx2") return HWY_AVX2 - 1;
  if (cap == "sse4") return HWY_SSE4 - 1;
  if (cap == "baseline") return HWY_STATIC_TARGET - 1;
  log_message(LogLevel::Warning,
              join("TAPEGRAD_ISA is '", cap, "'; use avx512, avx2, sse4 or baseline"));
  return 0;
}

}  // namespace

bool apply_instruction_set_cap() {
  const char* cap = std::getenv("TAPEGRAD_ISA");
  if (const int64_t above = targets_above(cap != nullptr ? cap : "")) hwy::DisableTargets(above);
  const int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  hwy::GetChosenTarget().Update(usable);
  log_message(LogLevel::Info, join("instruction set: ", hwy::TargetName(usable & -usable)));
  return true;
}

}  // namespace tapegrad
