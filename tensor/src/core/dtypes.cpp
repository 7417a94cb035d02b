#include "tensor/src/core/dtypes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "tensor/src/core/default_dtype.h"
#include "tensor/src/diagnostics/fail.h"

namespace tapegrad {

const char* dtype_name(DType dtype) {
  static constexpr std::array kNames = {"Bool",    "UInt8",   "Int8",      "Int16",
                                        "Int32",   "Int64",   "Float16",   "BFloat16",
                                        "Float32", "Float64", "Complex64", "Complex128"};
  const auto index = static_cast<size_t>(dtype);
  return index < kNames.size() ? kNames[index] : "an invalid dtype";
}

DType promote_types(DType a, DType b) {
  // The one place that relies on the enumerators' order: by kind, then by size.
  const DType low = std::min(a, b);
  const DType high = std::max(a, b);
  if (low == DType::UInt8 && high == DType::Int8) return DType::Int16;
  if (low == DType::Float16 && high == DType::BFloat16) return DType::Float32;
  if (low == DType::Float64 && high == DType::Complex64) return DType::Complex128;
  return high;
}

DType default_dtype(const Scalar& number) {
  if (number.dtype() == DType::Float64) return get_default_dtype();
  return number.dtype() == DType::Complex128 ? default_complex_dtype() : number.dtype();
}

void check_valid(DType dtype) {
  if (!is_valid(dtype)) {
    fail<DTypeError>(static_cast<int>(dtype), " is not a DType; use one of its enumerators");
  }
}

void check_fits(const Scalar& number, DType dtype) {
  if (is_complex(number.dtype()) && !is_complex(dtype) && dtype != DType::Bool &&
      number.to<std::complex<double>>().imag() != 0) {
    fail<DTypeError>(number, " does not fit ", dtype, "; use a complex dtype, or its real part");
  }
  if (!is_integer(dtype)) return;
  visit_dtype(dtype, [&]<class T>() {
    if constexpr (detail::IntegerType<T>) {
      constexpr T kLowest = std::numeric_limits<T>::min();
      constexpr T kHighest = std::numeric_limits<T>::max();
      const auto real = number.to<double>();
      const auto whole = number.to<int64_t>();
      const bool exact = !is_differentiable(number.dtype()) || (real >= -0x1p63 && real < 0x1p63);
      if (!exact || whole < kLowest || whole > kHighest) {
        fail<DTypeError>(number, " does not fit ", dtype, ", which holds ", kLowest, " to ",
                         kHighest, "; use a wider dtype");
      }
    }
  });
}

void detail::cast_element(const void* from, DType from_dtype, void* to, DType to_dtype) noexcept {
  // Every value of every dtype is exact in one of these two, so nothing is rounded twice.
  const auto store = [&](auto wide) {
    visit_dtype(to_dtype, [&]<class To>() {
      const To value = convert<To>(wide);
      std::memcpy(to, &value, sizeof value);
    });
  };
  visit_dtype(from_dtype, [&]<class From>() {
    From value{};
    std::memcpy(&value, from, sizeof value);
    if constexpr (std::is_integral_v<From>) {
      store(static_cast<int64_t>(load_element(&value)));
    } else {
      store(convert<std::complex<double>>(value));
    }
  });
}

}  // namespace tapegrad
