// Internal interface, open to grad_ops/, nn/.
#pragma once

#include <tapegrad/modes.h>
#include <tapegrad/tensor.h>

#include "tensor/src/threads/thread_state.h"

// What the careful formulas are made of: see Note [Quick, then careful]. All of it is recorded.
// Exponents are whole numbers in Float64 tensors without history.
namespace tapegrad {

/// While an op with a node of its own computes with other ops: they record nothing, and a NaN is
/// reported only if it reaches the result.
class Unrecorded {
  NoGradGuard no_grad_;
  ScopedValue<bool> allows_nan_{thread_state.detect_anomaly, false};
};

/// x as Float64 or Complex128. An undefined x is returned as it is.
Tensor widest(const Tensor& x);

/// x as Float64. A finite gradient that `dtype` cannot hold comes back as the nearest that it can.
Tensor with_saturating_gradient(const Tensor& x, DType dtype);

/// About `log2(abs(x))`; zero where x is zero or not finite.
Tensor exponents_of(const Tensor& x);

/// `x * 2^exponents` for a `widest` x, even if the power itself is out of range.
Tensor times_power_of_two(const Tensor& x, const Tensor& exponents);

/// `values * 2^exponents`.
struct Scaled {
  Tensor values;
  Tensor exponents;
};

/// x, with one exponent for each slice along `axes` that brings its largest value near one.
Scaled scaled_slices(const Tensor& x, const Axes& axes);

/// x less its mean along `axes`, with the exponents of `scaled_slices`. Equal elements give zeros.
Scaled scaled_deviations(const Tensor& x, const Axes& axes);

}  // namespace tapegrad
