// Internal interface, open to all higher layers.
#pragma once

// Note [Instruction sets]
// A kernel file is compiled once for each instruction set through <hwy/foreach_target.h>, and
// one is picked at run time. Include this header first, so that all files agree on the sets,
// and call kernels through TAPEGRAD_DISPATCH, which heeds TAPEGRAD_ISA and shares no state with a
// host program that uses Highway. Bits may differ between sets, but within one an element's result
// must not depend on its lane or on a tail.

// With the targets below disabled, x86 keeps AVX-512, AVX2, SSE4 and the portable fallback, and Arm
// keeps NEON. The kernels keep vectors in arrays, so they cannot be compiled for sets whose vectors
// have no fixed size.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#endif

#include <cstddef>

#include "tensor/src/threads/once.h"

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
