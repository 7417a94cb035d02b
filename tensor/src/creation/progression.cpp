#include "tensor/src/creation/progression.h"

#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/src/creation/progression.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

void write_progression(double* to, Progression terms, int64_t first, int count) {
  // Small offsets, since every instruction set converts vectors of those.
  const auto base = static_cast<double>(first);
  for (int i = 0; i < count; ++i) to[i] = terms.scale * (terms.start + (base + i) * terms.step);
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(write_progression);

void write_terms(double* to, const Progression& terms, int64_t first, int count) {
  TAPEGRAD_DISPATCH(write_progression)(to, terms, first, count);
}

}  // namespace tapegrad::kernels
#endif
