// Internal interface, open to all higher layers.
#pragma once

// Note [Instruction sets]
// A kernel file is compiled once for each instruction set through <hwy/foreach_target.h>, and
// Highway picks one at run time. Include this header first, so that all files agree on the sets,
// and call kernels through TAPEGRAD_DISPATCH, so that TAPEGRAD_ISA is heeded. Bits may differ
// between sets, but within one an element's result must not depend on its lane or on a tail.

// With the targets below disabled, x86 keeps AVX-512, AVX2, SSE4 and the portable fallback, and Arm
// keeps NEON. The kernels keep vectors in arrays, so they cannot be compiled for sets whose vectors
// have no fixed size.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#endif

namespace tapegrad {

bool apply_instruction_set_cap();

/// Applies `TAPEGRAD_ISA` the first time it is called.
inline void prepare_dispatch() {
  [[maybe_unused]] static const bool done = apply_instruction_set_cap();
}

}  // namespace tapegrad

#define TAPEGRAD_DISPATCH(kernel) (::tapegrad::prepare_dispatch(), HWY_DYNAMIC_DISPATCH(kernel))
