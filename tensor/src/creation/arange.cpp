#include <tapegrad/creation.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/tensor_impl.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {
namespace {

/// The 1-D tensor of `term(i)`, which is computed at full width and is monotonic, so only its ends
/// need a range check.
template <class Term>
Tensor sequence(int64_t count, DType dtype, const Term& term) {
  if (dtype == DType::Bool) fail<DTypeError>("cannot count in Bool; use a numeric dtype");
  if (count > 0) {
    for (const auto end : {term(0), term(count - 1)}) {
      const Scalar number = end;
      const bool is_real = is_complex(number.dtype()) && std::imag(end) == 0;
      check_fits(is_real ? Scalar(std::real(end)) : number, dtype);
    }
  }
  Tensor out = allocate({count}, dtype);
  visit_dtype(dtype, [&]<class T>() {
    T* values = elements<T>(out);
    split_work(count, 0.5, [values, term](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) values[i] = convert<T>(term(i));
    });
  });
  return out;
}

[[noreturn]] void fail_too_long(const Scalar& start, const Scalar& stop, const Scalar& step) {
  fail<ShapeError>("from ", start, " to ", stop, " by ", step,
                   " overflows the element count; use a larger step");
}

/// The number, if it is an integer that Int64 holds.
std::optional<int64_t> whole(const Scalar& number) {
  if (!is_differentiable(number.dtype())) return number.to<int64_t>();
  const auto value = number.to<std::complex<double>>();
  const bool fits = value.real() >= -0x1p63 && value.real() < 0x1p63;
  if (!fits || value != std::floor(value.real())) return std::nullopt;
  return number.to<int64_t>();
}

/// Rounds down, exactly.
Tensor integer_linspace(int64_t start, int64_t stop, int64_t count, DType dtype) {
  const int64_t steps = std::max<int64_t>(count - 1, 1);
  const __int128_t distance = __int128_t{stop} - start;
  const auto rest = static_cast<uint64_t>((distance % steps + steps) % steps);
  const auto stride = static_cast<uint64_t>((distance - rest) / steps);
  return sequence(count, dtype, [=](int64_t i) {
    const auto position = static_cast<uint64_t>(i);
    const auto carried = steps <= UINT32_MAX
                             ? position * rest / steps
                             : static_cast<uint64_t>(__uint128_t{position} * rest / steps);
    return static_cast<int64_t>(start + position * stride + carried);
  });
}

/// Unsigned arithmetic, since the distance between two Int64 values need not fit Int64.
Tensor integer_range(int64_t start, int64_t stop, int64_t step, DType dtype) {
  const auto first = static_cast<uint64_t>(start);
  const auto stride = static_cast<uint64_t>(step);
  const uint64_t distance = static_cast<uint64_t>(stop) - first;
  uint64_t count = 0;
  if (step > 0 && stop > start) count = (distance - 1) / stride + 1;
  if (step < 0 && stop < start) count = (-distance - 1) / -stride + 1;
  if (count > INT64_MAX) fail_too_long(start, stop, step);
  return sequence(static_cast<int64_t>(count), dtype, [=](int64_t i) {
    return static_cast<int64_t>(first + static_cast<uint64_t>(i) * stride);
  });
}

/// `stop - start`, without first rounding two integers to doubles.
double distance_between(const Scalar& start, const Scalar& stop) {
  const std::optional<int64_t> first = whole(start);
  const std::optional<int64_t> last = whole(stop);
  if (first && last) return static_cast<double>(__int128_t{*last} - *first);
  return stop.to<double>() - start.to<double>();
}

Tensor floating_range(const Scalar& start, const Scalar& stop, double step, DType dtype) {
  const double count = std::max(std::ceil(distance_between(start, stop) / step), 0.0);
  const auto first = start.to<double>();
  if (count >= 0x1p63) fail_too_long(start, stop, step);
  return sequence(static_cast<int64_t>(count), dtype,
                  [=](int64_t i) { return first + static_cast<double>(i) * step; });
}

void check_finite(const char* name, const Scalar& number) {
  const auto value = number.to<std::complex<double>>();
  if (!std::isfinite(value.real()) || !std::isfinite(value.imag())) {
    fail<ValueError>(name, " is ", number, "; it must be finite");
  }
}

}  // namespace

Tensor arange(const Scalar& stop, std::optional<DType> dtype) { return arange(0, stop, 1, dtype); }

Tensor arange(const Scalar& start, const Scalar& stop, std::optional<DType> dtype) {
  return arange(start, stop, 1, dtype);
}

Tensor arange(const Scalar& start, const Scalar& stop, const Scalar& step,
              std::optional<DType> dtype) {
  const OpScope scope("arange");
  const DType widest = promote_types(promote_types(start.dtype(), stop.dtype()), step.dtype());
  if (is_complex(widest)) fail<DTypeError>("got a complex number; it needs real ones");
  if (step.to<double>() == 0) fail<ValueError>("step is 0; use a positive or a negative step");
  const bool counts_exactly =
      dtype && is_integer(*dtype) && whole(start) && whole(stop) && whole(step);
  if (!is_floating(widest) || counts_exactly) {
    return integer_range(start.to<int64_t>(), stop.to<int64_t>(), step.to<int64_t>(),
                         dtype.value_or(DType::Int64));
  }
  check_finite("start", start);
  check_finite("stop", stop);
  check_finite("step", step);
  return floating_range(start, stop, step.to<double>(), dtype.value_or(DType::Float32));
}

Tensor linspace(const Scalar& start, const Scalar& stop, int64_t count,
                std::optional<DType> dtype) {
  const OpScope scope("linspace");
  if (count < 0) fail<ShapeError>("count is ", count, "; use 0 or more");
  check_finite("start", start);
  check_finite("stop", stop);
  const bool complex = is_complex(start.dtype()) || is_complex(stop.dtype());
  const DType result = dtype.value_or(complex ? DType::Complex64 : DType::Float32);
  if (is_integer(result) && whole(start) && whole(stop)) {
    return integer_linspace(start.to<int64_t>(), stop.to<int64_t>(), count, result);
  }
  // Computed on halved values, so that the distance cannot overflow.
  const auto half_first = start.to<std::complex<double>>() / 2.0;
  const auto last = stop.to<std::complex<double>>();
  const auto steps = static_cast<double>(std::max<int64_t>(count - 1, 1));
  const auto half_step = (last / 2.0 - half_first) / steps;
  return sequence(count, result, [=](int64_t i) {
    auto value =
        i > 0 && i == count - 1 ? last : 2.0 * (half_first + static_cast<double>(i) * half_step);
    if (is_integer(result)) value.real(std::floor(value.real()));
    return value;
  });
}

}  // namespace tapegrad
