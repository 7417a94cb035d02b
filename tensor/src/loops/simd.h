// Internal interface, open to all higher layers.
#pragma once

// Note [Instruction sets]
// A kernel file is compiled once for each instruction set through <hwy/foreach_target.h>, and
// one is picked at run time. Include this header first, so that all files agree on the sets,
// and call kernels through TAPEGRAD_DISPATCH, which heeds TAPEGRAD_ISA and shares no state with a
// host program that uses Highway. Bits may differ between sets, but within one an element's result
// must not depend on its lane or on a tail.

// Only the sets named here are built, since the tests run on just these. SVE and RVV cannot join
// them: the kernels keep vectors in arrays, which needs a fixed size.
#ifndef TAPEGRAD_X86_TARGETS
#define TAPEGRAD_X86_TARGETS (HWY_AVX3 | HWY_AVX2 | HWY_SSE4)
#endif
#define TAPEGRAD_ARM_TARGET (HWY_NEON_WITHOUT_AES != 0 ? HWY_NEON_WITHOUT_AES : HWY_NEON)
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (~(TAPEGRAD_X86_TARGETS | TAPEGRAD_ARM_TARGET | HWY_SCALAR))
#endif
// Arm has the one set, which is the compiler's own. Without this Highway would still mark each
// function with it, and g++ could not inline those into an implicit constructor.
#if defined(__aarch64__) && !defined(TOOLCHAIN_MISS_SYS_AUXV_H)
#define TOOLCHAIN_MISS_SYS_AUXV_H
#endif
// Makes HWY_SCALAR the portable fallback with every compiler.
#undef HWY_BROKEN_EMU128
#define HWY_BROKEN_EMU128 1

#include <hwy/detect_targets.h>

#include <cstddef>

#include "tensor/src/threads/once.h"

#ifndef HWY_NEON_WITHOUT_AES
#define HWY_NEON_WITHOUT_AES 0  // Highway 1.0.3 has one NEON target.
#endif

namespace tapegrad {

size_t choose_instruction_set() noexcept;

/// The position of the set in use in a table made by HWY_EXPORT.
inline size_t instruction_set() {
  return once([] { return choose_instruction_set(); });
}

/// A build for a single set has tables of one entry.
template <class Kernel, size_t kEntries>
Kernel chosen_kernel(const Kernel (&table)[kEntries]) {
  return table[kEntries > 1 ? instruction_set() : 0];
}

}  // namespace tapegrad

#define TAPEGRAD_DISPATCH(kernel) ::tapegrad::chosen_kernel(HWY_DISPATCH_TABLE(kernel))
