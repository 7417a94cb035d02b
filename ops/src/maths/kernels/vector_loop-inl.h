// Internal interface, open to grad_ops/src/maths/.
// Turns a formula for one vector into Float32 and Float64 loops. Include it after
// <hwy/foreach_target.h>.

#if defined(TAPEGRAD_VECTOR_LOOP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_VECTOR_LOOP_INL_H
#undef TAPEGRAD_VECTOR_LOOP_INL_H
#else
#define TAPEGRAD_VECTOR_LOOP_INL_H
#endif

#include <hwy/highway.h>

#include <cstring>
#include <utility>

#include "ops/src/maths/kernels/element_loop.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Pads the last few elements to a whole vector, so that the same instructions compute them.
template <class T, size_t Inputs>
HWY_NOINLINE void run_padded(kernels::ContiguousLoop run, T* out, const T* const* inputs,
                             size_t first, size_t count) {
  const hn::ScalableTag<T> d;
  HWY_ALIGN T padded[Inputs][hn::MaxLanes(d)];
  const void* pointers[Inputs];
  for (size_t i = 0; i < Inputs; ++i) {
    hn::Store(hn::Set(d, inputs[i][first]), d, padded[i]);
    if (count > 1) std::memcpy(padded[i], inputs[i] + first, count * sizeof(T));
    pointers[i] = padded[i];
  }
  run(padded[0], pointers, static_cast<int64_t>(hn::Lanes(d)));
  std::memcpy(out + first, padded[0], count * sizeof(T));
}

template <class Formula, class T, size_t... I>
HWY_NOINLINE HWY_FLATTEN void run_vectors(void* out, const void* const* inputs, int64_t count) {
  const hn::ScalableTag<T> d;
  const T* const in[] = {static_cast<const T*>(inputs[I])...};
  const size_t rest = static_cast<size_t>(count) % hn::Lanes(d);
  const size_t whole = static_cast<size_t>(count) - rest;
  for (size_t i = 0; i < whole; i += hn::Lanes(d)) {
    hn::StoreU(Formula()(d, hn::LoadU(d, in[I] + i)...), d, static_cast<T*>(out) + i);
  }
  if (rest == 0) return;
  const T* const sources[] = {in[I]...};
  run_padded<T, sizeof...(I)>(&run_vectors<Formula, T, I...>, static_cast<T*>(out), sources, whole,
                              rest);
}

template <class Formula, class T, size_t... I>
kernels::ElementLoop vector_loop(float nanoseconds, std::index_sequence<I...> /*positions*/) {
  constexpr DType kType = dtype_of<T>;
  return {&run_vectors<Formula, T, I...>, nanoseconds, kType, {kType, kType, kType}};
}

/// `formula` takes a tag and then `Inputs` vectors. The cost is that of a Float32 element.
template <size_t Inputs, class Formula>
void define(kernels::ElementKernel& kernel, float nanoseconds, Formula /*formula*/) {
  constexpr auto kPositions = std::make_index_sequence<Inputs>();
  kernel.add(DType::Float32, vector_loop<Formula, float>(nanoseconds, kPositions));
  kernel.add(DType::Float64, vector_loop<Formula, double>(2 * nanoseconds, kPositions));
}

/// The costs of a memory-bound formula, and of one with a polynomial.
inline constexpr float kStreaming = 0.12F;
inline constexpr float kPolynomial = 0.6F;

}  // namespace tapegrad::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
