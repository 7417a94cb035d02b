// Turns a formula for one vector into loops. Include it after <hwy/foreach_target.h>.

#if defined(TAPEGRAD_VECTOR_LOOP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_VECTOR_LOOP_INL_H
#undef TAPEGRAD_VECTOR_LOOP_INL_H
#else
#define TAPEGRAD_VECTOR_LOOP_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cstring>
#include <span>
#include <utility>

#include "ops/src/maths/kernels/element_loop.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// A few elements, filled up with the first of them.
template <class T, size_t Size>
struct Padded {
  HWY_INLINE Padded(const T* from, size_t count) {
    for (size_t i = 0; i < Size; ++i) std::memcpy(bytes + i * sizeof(T), from, sizeof(T));
    if (count > 1) std::memcpy(bytes, from, count * sizeof(T));
  }

  HWY_ALIGN std::byte bytes[Size * sizeof(T)];
};

/// Runs a loop on a count that is no multiple of its step, so that the same instructions compute
/// every element: by a last step that overlaps the one before, or else on padded copies.
template <size_t Step, class Out, class... In>
HWY_NOINLINE void run_ragged(kernels::ContiguousLoop run, size_t count, Out* out, const In*... in) {
  using Pointers = std::array<const void*, sizeof...(In)>;
  HWY_ALIGN std::byte last[Step * sizeof(Out)];
  if (count < Step) {
    run(last, Pointers{Padded<In, Step>(in, count).bytes...}.data(), Step);
    std::memcpy(static_cast<void*>(out), last, count * sizeof(Out));
    return;
  }
  // The last step comes first, since the others may overwrite its inputs.
  run(last, Pointers{in + (count - Step)...}.data(), Step);
  run(out, Pointers{in...}.data(), static_cast<int64_t>(count - count % Step));
  std::memcpy(static_cast<void*>(out + (count - Step)), last, sizeof last);
}

/// A loop of `Step::run(out, in...)`, which computes `Step::kSize` elements.
template <class Step, class Out, class... In>
class SteppedLoop {
 public:
  static constexpr kernels::ElementLoop at_cost(float nanoseconds) {
    return with_positions(nanoseconds, std::index_sequence_for<In...>());
  }

 private:
  template <size_t... I>
  static constexpr kernels::ElementLoop with_positions(float cost, std::index_sequence<I...>) {
    return {&run<I...>, cost, dtype_of<Out>, {dtype_of<In>...}};
  }

  template <size_t... I>
  static HWY_NOINLINE HWY_FLATTEN void run(void* to, const void* const* inputs, int64_t count) {
    auto* const out = static_cast<Out*>(to);
    const void* const in[] = {inputs[I]...};
    const auto size = static_cast<size_t>(count);
    if (size % Step::kSize != 0) {
      return run_ragged<Step::kSize>(&run<I...>, size, out, static_cast<const In*>(in[I])...);
    }
    for (size_t i = 0; i < size; i += Step::kSize) {
      Step::run(out + i, static_cast<const In*>(in[I]) + i...);
    }
  }
};

template <class Formula, class T>
struct VectorStep {
  using D = hn::ScalableTag<T>;
  static constexpr size_t kSize = hn::MaxLanes(D());

  template <class... In>
  static HWY_INLINE void run(T* out, const In*... in) {
    hn::StoreU(Formula()(D(), hn::LoadU(D(), in)...), D(), out);
  }
};

/// The loop of a `Step` whose inputs all have the type `In`.
template <size_t Inputs, class Step, class Out, class In = Out, class... Others>
constexpr kernels::ElementLoop uniform_loop(float nanoseconds) {
  if constexpr (sizeof...(Others) == Inputs) {
    return SteppedLoop<Step, Out, Others...>::at_cost(nanoseconds);
  } else {
    return uniform_loop<Inputs, Step, Out, In, In, Others...>(nanoseconds);
  }
}

/// Gives `kernel` its Float32 and Float64 loops. `formula` takes a tag and then `Inputs` vectors.
/// The cost is that of a Float32 element.
template <size_t Inputs, class Formula>
void define(kernels::ElementKernel& kernel, float nanoseconds, Formula /*formula*/,
            std::span<const kernels::ElementLoop> half_loops = {}) {
  kernels::ElementLoop loop = uniform_loop<Inputs, VectorStep<Formula, float>, float>(nanoseconds);
  loop.half_loops = half_loops.data();
  loop.half_loop_count = half_loops.size();
  kernel.add(DType::Float32, loop);
  kernel.add(DType::Float64,
             uniform_loop<Inputs, VectorStep<Formula, double>, double>(2 * nanoseconds));
}

/// The costs of a memory-bound formula, of a division or a root, and of a polynomial.
inline constexpr float kStreaming = 0.12F;
inline constexpr float kOneDivision = 0.25F;
inline constexpr float kPolynomial = HWY_TARGET == HWY_AVX3 ? 0.35F : 0.6F;

}  // namespace tapegrad::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
