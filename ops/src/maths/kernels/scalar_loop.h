// Internal interface, open to grad_ops/src/maths/.
#pragma once

#include <complex>
#include <type_traits>
#include <utility>

#include "ops/src/maths/kernels/element_loop.h"

// Turns a formula for one element into loops, which the compiler vectorises where it can.
namespace tapegrad::kernels {

using Complex = std::complex<double>;

template <class... T>
struct Types {};

inline constexpr Types<float, double> kFloating;
inline constexpr Types<Complex> kComplex;

/// Loops over bytes are vectorised, and loops over bools are not.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

template <class Formula, class Out, class... In, size_t... I>
[[gnu::always_inline]] inline void run_formula(void* to, const void* const* inputs, int64_t count,
                                               std::index_sequence<I...> /*positions*/) {
  auto* const out = static_cast<Stored<Out>*>(to);
  const void* const in[] = {inputs[I]...};
  // The result is one of the inputs or clear of them all.
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (int64_t i = 0; i < count; ++i) {
    out[i] =
        static_cast<Out>(Formula()(static_cast<In>(static_cast<const Stored<In>*>(in[I])[i])...));
  }
}

template <class Formula, class Out, class... In>
void run_portably(void* out, const void* const* inputs, int64_t count) {
  run_formula<Formula, Out, In...>(out, inputs, count, std::index_sequence_for<In...>());
}

/// Whether the instruction set in use includes AVX2.
bool uses_avx2();

#ifdef __x86_64__
template <class Formula, class Out, class... In>
[[gnu::target("avx2")]] void run_with_avx2(void* out, const void* const* inputs, int64_t count) {
  run_formula<Formula, Out, In...>(out, inputs, count, std::index_sequence_for<In...>());
}

/// Few processors run it. Being cold, it is not vectorised, and so is quick to compile.
template <class Formula, class Out, class... In>
[[gnu::cold]] void run_without_avx2(void* out, const void* const* inputs, int64_t count) {
  run_formula<Formula, Out, In...>(out, inputs, count, std::index_sequence_for<In...>());
}
#endif

/// In place of a cost: the formula is as quick as memory once it is vectorised, so it is compiled
/// for AVX2. Wider vectors would gain little.
inline constexpr struct MemoryBound {
} kMemoryBound;

/// A formula may return an unsigned type, used for wrapping arithmetic; the result is cast back to
/// `T`. The cost is in nanoseconds, or `kMemoryBound`.
template <class Formula, class T, class... In, class Cost>
ElementLoop scalar_loop(Cost cost) {
  using Result = std::invoke_result_t<Formula, In...>;
  using Out =
      std::conditional_t<std::is_integral_v<Result> && !std::is_same_v<Result, bool>, T, Result>;
  ElementLoop loop{nullptr, 0, dtype_of<Out>, {dtype_of<In>...}};
  if constexpr (std::is_same_v<Cost, MemoryBound>) {
    loop.nanoseconds = 0.03F * sizeof(T);
#ifdef __x86_64__
    loop.run =
        uses_avx2() ? run_with_avx2<Formula, Out, In...> : run_without_avx2<Formula, Out, In...>;
#else
    loop.run = run_portably<Formula, Out, In...>;
#endif
  } else {
    loop.run = run_portably<Formula, Out, In...>;
    loop.nanoseconds = static_cast<float>(std::is_same_v<T, Complex> ? 4 * cost : cost);
  }
  return loop;
}

/// Gives `kernel` a loop for each of the types, from a lambda of one to three elements.
template <class... T, class Cost, class Formula>
void define(ElementKernel& kernel, Types<T...> /*types*/, Cost cost, Formula /*formula*/) {
  if constexpr ((std::is_invocable_v<Formula, T> && ...)) {
    (kernel.add(dtype_of<T>, scalar_loop<Formula, T, T>(cost)), ...);
  } else if constexpr ((std::is_invocable_v<Formula, T, T> && ...)) {
    (kernel.add(dtype_of<T>, scalar_loop<Formula, T, T, T>(cost)), ...);
  } else {
    (kernel.add(dtype_of<T>, scalar_loop<Formula, T, T, T, T>(cost)), ...);
  }
}

}  // namespace tapegrad::kernels
