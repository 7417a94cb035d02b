// `clip` with one bound: the other is the end of the result's range.
#include <tapegrad/maths.h>

#include <cmath>
#include <limits>

#include "ops/src/maths/elementwise.h"

namespace tapegrad {
namespace {

/// A number that clips nothing and leaves the dtype as it is.
Scalar missing_bound(const Tensor& x, const Operand& given, bool is_upper) {
  // `clip` itself refuses an undefined operand.
  if (!x.defined() || (given.is_tensor() && !given.tensor().defined())) return 0;
  return visit_dtype(result_dtype(x, given), [&]<class T>() -> Scalar {
    if constexpr (std::is_integral_v<T>) {
      return is_upper ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min();
    } else {
      return is_upper ? HUGE_VAL : -HUGE_VAL;
    }
  });
}

}  // namespace

Tensor clip(const Tensor& x, const Operand& low, std::nullopt_t /*high*/) {
  return clip(x, low, missing_bound(x, low, true));
}

Tensor clip(const Tensor& x, std::nullopt_t /*low*/, const Operand& high) {
  return clip(x, missing_bound(x, high, false), high);
}

Tensor clip_(const Tensor& x, const Operand& low, std::nullopt_t /*high*/, CallSite site) {
  return clip_(x, low, missing_bound(x, low, true), site);
}

Tensor clip_(const Tensor& x, std::nullopt_t /*low*/, const Operand& high, CallSite site) {
  return clip_(x, missing_bound(x, high, false), high, site);
}

}  // namespace tapegrad
