// Internal interface, open to nn/.
#pragma once

#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/softmax.h>

#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/loops/magnitudes.h"
#include "tensor/src/threads/thread_state.h"

// What the losses share. Each is one formula in recorded ops, which is run a second time, with
// care, if its result is not finite: see Note [Quick, then careful].
namespace tapegrad {

[[noreturn]] inline void refuse_reduction(Reduction reduction) {
  if (reduction == Reduction::BatchMean) {
    fail<ValueError>("reduction is BatchMean, which is for kl_div; pass Mean, Sum or None");
  }
  fail<ValueError>("reduction is ", static_cast<int>(reduction), "; pass Mean, Sum or None");
}

enum class Care { Quick, Careful };

/// `formula(care)`. Unless `may_be_quick`, only the careful way is tried.
template <class Formula>
Tensor quick_or_careful(bool may_be_quick, const Formula& formula) {
  if (may_be_quick) {
    const ScopedValue<bool> allows_nan(thread_state.detect_anomaly, false);
    Tensor result = formula(Care::Quick);
    if (kernels::all_finite(result)) return result;
  }
  return formula(Care::Careful);
}

/// With care, a defined x is cast to Float64 or Complex128.
inline Tensor widened(const Tensor& x, Care care) {
  return care == Care::Careful && x.defined() ? x.to(promote_types(x.dtype(), DType::Float64)) : x;
}

/// `terms * weights`. With care, a weight of zero also cancels an infinity or a NaN.
inline Tensor weighed(const Tensor& terms, const Tensor& weights, Care care) {
  if (care == Care::Quick) return terms * weights;
  return where((weights == 0) & ~isfinite(terms), 0, terms) * weights;
}

/// Class weights, or undefined, for a mean that divides by them. With care the largest is one.
inline Tensor relative_weights(const Tensor& weights, Care care) {
  Tensor wide = widened(weights, care);
  if (care == Care::Quick || kernels::is_moderate(wide, 4)) return wide;
  const Tensor largest = max(where(isfinite(wide), abs(wide.detach()), 0));
  return wide / where(largest > 0, largest, 1);
}

/// `sum(terms) / sum(weights)`.
inline Tensor weighted_mean(const Tensor& terms, const Tensor& weights, Care care) {
  return care == Care::Quick ? sum(terms) / sum(weights) : mean(terms) / mean(weights);
}

}  // namespace tapegrad
