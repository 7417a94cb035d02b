#include "tensor/src/loops/simd.h"

#include <hwy/targets.h>

#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "tensor/src/diagnostics/log.h"

namespace tapegrad {
namespace {

/// Not `hwy::SupportedTargets`, which heeds the host program's choice and resets its dispatch.
int64_t targets_of_cpu() {
  int64_t targets = 0;
#if HWY_ARCH_X86
  __builtin_cpu_init();
#define TAPEGRAD_HAS(a, b) (__builtin_cpu_supports(a) && __builtin_cpu_supports(b))
  if (!TAPEGRAD_HAS("sse4.1", "sse4.2") || !TAPEGRAD_HAS("pclmul", "aes")) return targets;
  targets |= HWY_SSE4;
  if (!TAPEGRAD_HAS("avx2", "fma") || !TAPEGRAD_HAS("bmi", "bmi2")) return targets;
  targets |= HWY_AVX2;
  if (!TAPEGRAD_HAS("avx512f", "avx512vl") || !TAPEGRAD_HAS("avx512dq", "avx512bw")) return targets;
  targets |= HWY_AVX3;
#undef TAPEGRAD_HAS
#endif
  return targets;
}

/// Highway numbers better targets with lower bits.
int64_t targets_above(std::string_view cap) {
  if (cap.empty() || cap == "avx512") return 0;
  if (cap == "avx2") return HWY_AVX2 - 1;
  if (cap == "sse4") return HWY_SSE4 - 1;
  if (cap == "baseline") return HWY_STATIC_TARGET - 1;
  log_message(LogLevel::Warning, "TAPEGRAD_ISA is '", cap, "'; use avx512, avx2, sse4 or baseline");
  return 0;
}

}  // namespace

size_t choose_instruction_set() noexcept {
  const char* cap = std::getenv("TAPEGRAD_ISA");
  const int64_t allowed = ~targets_above(cap != nullptr ? cap : "");
  const int64_t usable = (targets_of_cpu() & allowed & HWY_TARGETS) | HWY_STATIC_TARGET;
  log_message(LogLevel::Info, "instruction set: ", hwy::TargetName(usable & -usable));
  hwy::ChosenTarget chosen;
  chosen.Update(usable);
  return chosen.GetIndex();
}

}  // namespace tapegrad
