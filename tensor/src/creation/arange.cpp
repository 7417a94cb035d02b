#include <tapegrad/creation.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "tensor/src/core/default_dtype.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/tensor_impl.h"
#include "tensor/src/creation/progression.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/copy_loops.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {
namespace {

/// Terms are computed at full width, this many at a time, and then cast.
constexpr int kTermBlock = 512;

/// The 1-D tensor whose terms `write(to, first, length)` gives. They are monotonic, so only the
/// ends need a range check.
template <class Term, class Write>
Tensor sequence(int64_t count, DType dtype, const Write& write) {
  if (dtype == DType::Bool) fail<DTypeError>("cannot count in Bool; use a numeric dtype");
  for (int64_t side = 0; count > 0 && side < 2; ++side) {
    Term end{};
    write(&end, side * (count - 1), 1);
    check_fits(kIsComplex<Term> && std::imag(end) == 0 ? Scalar(std::real(end)) : Scalar(end),
               dtype);
  }
  Tensor out = allocate({count}, dtype);
  std::byte* const bytes = bytes_of(out);
  const kernels::CastLoop cast = kernels::cast_loop_for(dtype, dtype_of<Term>);
  split_work(ceil_div(count, kTermBlock), 0.4 * kTermBlock, [&](int64_t begin, int64_t end) {
    alignas(64) std::byte terms[kTermBlock * sizeof(Term)];
    for (int64_t block = begin; block < end; ++block) {
      const int64_t first = block * kTermBlock;
      const auto length = static_cast<int>(std::min<int64_t>(kTermBlock, count - first));
      std::byte* const to = bytes + first * element_size(dtype);
      write(reinterpret_cast<Term*>(dtype == dtype_of<Term> ? to : terms), first, length);
      if (dtype != dtype_of<Term>) cast(to, terms, length);
    }
  });
  return out;
}

/// Term i is `start + i * stride`, which wraps around.
template <class Term>
Tensor integer_progression(uint64_t start, uint64_t stride, int64_t count, DType dtype) {
  using Bits = std::make_unsigned_t<Term>;
  return sequence<Term>(count, dtype, [=](Term* to, int64_t first, int length) {
    const auto step = static_cast<Bits>(stride);
    auto term = static_cast<Bits>(start + static_cast<uint64_t>(first) * stride);
    for (int i = 0; i < length; ++i, term += step) to[i] = static_cast<Term>(term);
  });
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
  return sequence<int64_t>(count, dtype, [=](int64_t* to, int64_t first, int length) {
    const auto divisor = static_cast<uint64_t>(steps);
    const __uint128_t owed = __uint128_t{rest} * static_cast<uint64_t>(first);
    auto term = static_cast<uint64_t>(start) + static_cast<uint64_t>(first) * stride +
                static_cast<uint64_t>(owed / divisor);
    auto fraction = static_cast<uint64_t>(owed % divisor);
    for (int i = 0; i < length; ++i) {
      to[i] = static_cast<int64_t>(term);
      const bool carries = fraction + rest >= divisor;
      term += stride + static_cast<uint64_t>(carries);
      fraction += carries ? rest - divisor : rest;
    }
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
  // Narrow terms are quicker to make and to cast.
  const bool is_narrow =
      dtype != DType::Int64 && std::in_range<int32_t>(start) && std::in_range<int32_t>(stop);
  const auto make = is_narrow ? integer_progression<int32_t> : integer_progression<int64_t>;
  return make(first, stride, static_cast<int64_t>(count), dtype);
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
  return sequence<double>(static_cast<int64_t>(count), dtype,
                          [=](double* to, int64_t at, int length) {
                            kernels::write_terms(to, {first, step}, at, length);
                          });
}

template <class Term>
Tensor floating_linspace(Term start, Term stop, int64_t count, DType dtype) {
  // Computed on halved values, so that the distance cannot overflow.
  const Term half_start = start / 2.0;
  const auto steps = static_cast<double>(std::max<int64_t>(count - 1, 1));
  const Term half_step = (stop / 2.0 - half_start) / steps;
  return sequence<Term>(count, dtype, [=](Term* to, int64_t first, int length) {
    if constexpr (kIsComplex<Term>) {
      for (int i = 0; i < length; ++i)
        to[i] = 2.0 * (half_start + static_cast<double>(first + i) * half_step);
    } else {
      kernels::write_terms(to, {half_start, half_step, 2}, first, length);
    }
    if (count > 1 && first + length == count) to[length - 1] = stop;
    for (int i = 0; is_integer(dtype) && i < length; ++i) {
      to[i] = to[i] - std::real(to[i]) + std::floor(std::real(to[i]));
    }
  });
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
  return floating_range(start, stop, step.to<double>(), dtype.value_or(get_default_dtype()));
}

Tensor linspace(const Scalar& start, const Scalar& stop, int64_t count,
                std::optional<DType> dtype) {
  const OpScope scope("linspace");
  if (count < 0) fail<ShapeError>("count is ", count, "; use 0 or more");
  check_finite("start", start);
  check_finite("stop", stop);
  const bool complex = is_complex(start.dtype()) || is_complex(stop.dtype());
  const DType result = dtype.value_or(complex ? default_complex_dtype() : get_default_dtype());
  if (is_integer(result) && whole(start) && whole(stop)) {
    return integer_linspace(start.to<int64_t>(), stop.to<int64_t>(), count, result);
  }
  if (!complex) return floating_linspace(start.to<double>(), stop.to<double>(), count, result);
  return floating_linspace(start.to<std::complex<double>>(), stop.to<std::complex<double>>(), count,
                           result);
}

}  // namespace tapegrad
