#include <tapegrad/detail/mismatch.h>

#include <algorithm>
#include <cfloat>
#include <charconv>
#include <cmath>
#include <complex>
#include <utility>

#include "grad_ops/src/gradcheck/report_text.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad::mismatches {
namespace {

using Number = std::complex<double>;

struct Limits {
  double rtol;
  double atol;
};

/// Those of PyTorch's `assert_close`.
Limits default_limits(DType dtype) {
  switch (real_dtype(dtype)) {
    case DType::Float16: return {1e-3, 1e-5};
    case DType::BFloat16: return {1.6e-2, 1e-5};
    case DType::Float32: return {1.3e-6, 1e-5};
    case DType::Float64: return {1e-7, 1e-7};
    default: return {0, 0};
  }
}

/// Subtracts before it rounds, so that no two integers are taken for equal.
double gap_between(int64_t a, int64_t b) {
  return static_cast<double>(static_cast<uint64_t>(std::max(a, b)) -
                             static_cast<uint64_t>(std::min(a, b)));
}

double gap_between(Number a, Number b) {
  const auto gap = [](double x, double y) {
    if (x == y || (std::isnan(x) && std::isnan(y))) return 0.0;
    return std::isnan(x - y) ? HUGE_VAL : x - y;
  };
  return std::hypot(gap(a.real(), b.real()), gap(a.imag(), b.imag()));
}

std::string text_of(int64_t value, DType dtype) {
  if (dtype == DType::Bool) return value != 0 ? "true" : "false";
  return std::to_string(value);
}

/// The fewest digits that tell the value from its neighbours.
std::string text_of(Number value, DType dtype) {
  const auto digits = [&](double part) {
    if (std::isnan(part)) return std::string("nan");
    char text[32];
    return std::string(text,
                       real_dtype(dtype) == DType::Float64
                           ? std::to_chars(text, std::end(text), part).ptr
                           : std::to_chars(text, std::end(text), static_cast<float>(part)).ptr);
  };
  if (!is_complex(dtype)) return digits(value.real());
  const std::string imaginary = digits(value.imag());
  return join(digits(value.real()), imaginary[0] == '-' ? "" : "+", imaginary, "j");
}

std::string text_of(Limits limits) {
  const auto digits = [](double limit) { return rounded_text(limit, 3); };
  if (limits.rtol == 0) return limits.atol == 0 ? "" : join(" by more than ", digits(limits.atol));
  return join(" beyond rtol ", digits(limits.rtol), " and atol ", digits(limits.atol));
}

std::string place_of(int64_t position, const Shape& shape) {
  return shape.empty() ? "" : join(" at ", index_at(position, shape));
}

std::string type_of(const Tensor& x) {
  return x.defined() ? join(x.dtype(), " of shape ", x.shape()) : "undefined";
}

template <class T>
std::string differing_elements(const Tensor& actual, const Tensor& expected, Limits limits) {
  const Tensor copies[] = {kernels::copy_of(actual, dtype_of<T>),
                           kernels::copy_of(expected, dtype_of<T>)};
  const T* got = elements<T>(copies[0]);
  const T* wanted = elements<T>(copies[1]);
  int64_t count = 0;
  int64_t worst = 0;
  std::pair<double, double> worst_excess;
  for (int64_t i = 0; i < actual.numel(); ++i) {
    const double gap = gap_between(got[i], wanted[i]);
    if (gap == 0) continue;
    const double size = gap_between(wanted[i], T());
    const double allowed =
        std::min(limits.atol + (std::isfinite(size) ? limits.rtol * size : 0), DBL_MAX);
    if (gap <= allowed) continue;
    ++count;
    // Where nothing is allowed, the gap itself decides.
    if (const std::pair excess(gap / allowed, gap); excess > worst_excess) {
      worst_excess = excess;
      worst = i;
    }
  }
  if (count == 0) return "";
  return join(count, " of ", actual.numel(), count == 1 ? " elements differs" : " elements differ",
              text_of(limits), "; the worst", place_of(worst, actual.shape()), " is ",
              text_of(got[worst], actual.dtype()), ", expected ",
              text_of(wanted[worst], actual.dtype()));
}

}  // namespace
}  // namespace tapegrad::mismatches

std::string tapegrad::detail::mismatch(const Tensor& actual, const Tensor& expected,
                                       std::optional<double> rtol, std::optional<double> atol) {
  using mismatches::differing_elements, mismatches::Limits, mismatches::Number, mismatches::type_of;
  if (type_of(actual) != type_of(expected)) {
    return join("it is ", type_of(actual), ", expected ", type_of(expected));
  }
  if (!actual.defined()) return "";
  const Limits usual = mismatches::default_limits(actual.dtype());
  const Limits limits{rtol.value_or(usual.rtol), atol.value_or(usual.atol)};
  return is_differentiable(actual.dtype()) ? differing_elements<Number>(actual, expected, limits)
                                           : differing_elements<int64_t>(actual, expected, limits);
}
