#pragma once

#include <tapegrad/detail/integer.h>
#include <tapegrad/dtype.h>

#include <complex>
#include <cstdint>
#include <iosfwd>
#include <type_traits>

namespace tapegrad {
namespace detail {

void cast_element(const void* from, DType from_dtype, void* to, DType to_dtype) noexcept;

}  // namespace detail

/// A number of any kind, held at full width.
class Scalar {
 public:
  Scalar() = default;
  template <class T, std::enable_if_t<std::is_same_v<T, bool>, int> = 0>
  Scalar(T value) : dtype_(DType::Bool), value_{.flag = value} {}
  template <detail::IntegerType T>
  Scalar(T value) : value_{.integer = static_cast<int64_t>(value)} {
    if (std::is_unsigned_v<T> && value_.integer < 0) *this = static_cast<double>(value);
  }
  template <class T, std::enable_if_t<std::is_floating_point_v<T>, long> = 0>
  Scalar(T value) : dtype_(DType::Float64), value_{.parts = {static_cast<double>(value), 0}} {}
  template <class T>
  Scalar(std::complex<T> value)
      : dtype_(DType::Complex128), value_{.parts = {value.real(), value.imag()}} {}
  Scalar(Float16 value) : Scalar(static_cast<float>(value)) {}
  Scalar(BFloat16 value) : Scalar(static_cast<float>(value)) {}

  /// Bool, Int64, Float64 or Complex128.
  DType dtype() const noexcept { return dtype_; }

  /// The value, converted as `Tensor::to` converts elements.
  template <class T>
  T to() const noexcept {
    T result{};
    detail::cast_element(&value_, dtype_, &result, dtype_of<T>);
    return result;
  }

 private:
  DType dtype_ = DType::Int64;
  union Value {
    int64_t integer;
    bool flag;
    double parts[2];
  } value_{};
};

std::ostream& operator<<(std::ostream& out, const Scalar& number);

}  // namespace tapegrad
