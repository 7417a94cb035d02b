#include <tapegrad/maths.h>

#include <limits>

#include "ops/src/maths/elementwise.h"
#include "ops/src/maths/nodes.h"

namespace tapegrad {
namespace {

double largest_finite(DType dtype) {
  switch (real_dtype(dtype)) {
    case DType::Float16: return 65504;
    case DType::BFloat16: return 0x1.fep127;
    case DType::Float32: return std::numeric_limits<float>::max();
    default: return std::numeric_limits<double>::max();
  }
}

Tensor with_replacements(const Tensor& x, double nan, double posinf, double neginf) {
  if (is_tracing()) {
    return trace_with([=](const Tensor& y) { return with_replacements(y, nan, posinf, neginf); },
                      x);
  }
  const OpScope scope("nan_to_num", {x});
  if (!is_differentiable(x.dtype())) return x.clone();
  const Scalar ends = std::complex<double>(posinf, neginf);
  return record_unary(compute(maths().nan_to_num, x.dtype(), {x, Scalar(nan), ends}), x,
                      kNanToNumRule);
}

}  // namespace

Tensor nan_to_num(const Tensor& x, const NanToNumOptions& options) {
  // An undefined x is refused by name further on.
  const double most = x.defined() ? largest_finite(x.dtype()) : 0;
  return with_replacements(x, options.nan, options.posinf.value_or(most),
                           options.neginf.value_or(-most));
}

}  // namespace tapegrad
