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
void run_formula(Stored<Out>* out, const void* const* inputs, int64_t count,
                 std::index_sequence<I...> /*positions*/) {
  const void* const in[] = {inputs[I]...};
  for (int64_t i = 0; i < count; ++i) {
    out[i] =
        static_cast<Out>(Formula()(static_cast<In>(static_cast<const Stored<In>*>(in[I])[i])...));
  }
}

/// A formula may return an unsigned type, used for wrapping arithmetic; the result is cast back to
/// `T`.
template <class Formula, class T, class... In>
ElementLoop scalar_loop(float nanoseconds) {
  using Result = std::invoke_result_t<Formula, In...>;
  using Out =
      std::conditional_t<std::is_integral_v<Result> && !std::is_same_v<Result, bool>, T, Result>;
  const ContiguousLoop run = [](void* out, const void* const* inputs, int64_t count) {
    run_formula<Formula, Out, In...>(static_cast<Stored<Out>*>(out), inputs, count,
                                     std::index_sequence_for<In...>());
  };
  const float cost = std::is_same_v<T, Complex> ? 4 * nanoseconds : nanoseconds;
  return {run, cost, dtype_of<Out>, {dtype_of<In>...}};
}

/// Gives `kernel` a loop for each of the types, from a lambda of one to three elements.
template <class... T, class Formula>
void define(ElementKernel& kernel, Types<T...> /*types*/, float nanoseconds, Formula /*formula*/) {
  if constexpr ((std::is_invocable_v<Formula, T> && ...)) {
    (kernel.add(dtype_of<T>, scalar_loop<Formula, T, T>(nanoseconds)), ...);
  } else if constexpr ((std::is_invocable_v<Formula, T, T> && ...)) {
    (kernel.add(dtype_of<T>, scalar_loop<Formula, T, T, T>(nanoseconds)), ...);
  } else {
    (kernel.add(dtype_of<T>, scalar_loop<Formula, T, T, T, T>(nanoseconds)), ...);
  }
}

}  // namespace tapegrad::kernels
