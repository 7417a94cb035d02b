#pragma once

#if __cplusplus < 202002L
#error "tapegrad needs C++20: compile with -std=c++20"
#endif

#include <complex>
#include <cstdint>
#include <iosfwd>
#include <type_traits>

namespace tapegrad {

/// The type of a tensor's elements.
enum class DType : uint8_t {
  Bool,
  UInt8,
  Int8,
  Int16,
  Int32,
  Int64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex64,
  Complex128,
};

namespace detail {

template <class T>
concept RoundedInFloat = std::is_same_v<T, double> ||(std::is_integral_v<T> && sizeof(T) >= 4);

/// Clears the `count` lowest bits, and sets the next if any of them was set.
template <class Bits>
constexpr Bits rounded_to_odd(Bits bits, int count) {
  const Bits low = (Bits{1} << count) - 1;
  return (bits | ((bits & low) + low)) & ~low;
}

/// A float that rounds to 16 bits as `value` itself does. The nearest float need not: it may be a
/// tie although `value` is none.
template <RoundedInFloat T>
constexpr float float_for_half(T value) {
  if constexpr (std::is_integral_v<T> && sizeof(T) > 4) {
    if (value / (T{1} << 53) != 0) value = rounded_to_odd(value, 11);
  }
  const auto bits = __builtin_bit_cast(uint64_t, static_cast<double>(value));
  return static_cast<float>(__builtin_bit_cast(double, rounded_to_odd(bits, 40)));
}

}  // namespace detail

/// An element of a Float16 tensor: IEEE 754 binary16.
struct Float16 {
  uint16_t bits;

  Float16() = default;
  explicit Float16(float value) noexcept;
  explicit Float16(detail::RoundedInFloat auto value) noexcept
      : Float16(detail::float_for_half(value)) {}
  operator float() const noexcept;
};

/// An element of a BFloat16 tensor: the upper half of a float.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value) noexcept;
  explicit BFloat16(detail::RoundedInFloat auto value) noexcept
      : BFloat16(detail::float_for_half(value)) {}
  operator float() const noexcept;
};

/// False for Bool.
constexpr bool is_integer(DType dtype) {
  return dtype == DType::UInt8 || dtype == DType::Int8 || dtype == DType::Int16 ||
         dtype == DType::Int32 || dtype == DType::Int64;
}

/// False for the complex dtypes.
constexpr bool is_floating(DType dtype) {
  return dtype == DType::Float16 || dtype == DType::BFloat16 || dtype == DType::Float32 ||
         dtype == DType::Float64;
}

constexpr bool is_complex(DType dtype) {
  return dtype == DType::Complex64 || dtype == DType::Complex128;
}

/// The size of one element in bytes.
constexpr int64_t element_size(DType dtype) {
  switch (dtype) {
    case DType::Bool:
    case DType::UInt8:
    case DType::Int8: return 1;
    case DType::Int16:
    case DType::Float16:
    case DType::BFloat16: return 2;
    case DType::Int32:
    case DType::Float32: return 4;
    case DType::Complex128: return 16;
    default: return 8;
  }
}

/// The dtype of a sum of two tensors, by PyTorch's rules.
DType promote_types(DType a, DType b);

/// The dtype of floating literals, of factories and new layers, and of a floating op on integers.
/// It is Float32 at first, and one for all threads. Complex literals follow it.
DType get_default_dtype() noexcept;

/// Takes a floating dtype. Tensors that exist keep theirs.
void set_default_dtype(DType dtype);

/// The enumerator's name, such as "Float32".
const char* dtype_name(DType dtype);

std::ostream& operator<<(std::ostream& out, DType dtype);

namespace detail {

template <class T>
constexpr DType dtype_for() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::Bool;
  } else if constexpr (std::is_same_v<T, uint8_t>) {
    return DType::UInt8;
  } else if constexpr (std::is_integral_v<T> && std::is_signed_v<T> && sizeof(T) <= 2) {
    return sizeof(T) == 1 ? DType::Int8 : DType::Int16;
  } else if constexpr (std::is_integral_v<T> && std::is_signed_v<T> && sizeof(T) <= 8) {
    return sizeof(T) == 4 ? DType::Int32 : DType::Int64;
  } else if constexpr (std::is_same_v<T, Float16>) {
    return DType::Float16;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return DType::BFloat16;
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::Float32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::Float64;
  } else if constexpr (std::is_same_v<T, std::complex<float>>) {
    return DType::Complex64;
  } else {
    static_assert(std::is_same_v<T, std::complex<double>>, "no DType has elements of this type");
    return DType::Complex128;
  }
}

}  // namespace detail

/// The dtype whose elements are `T`.
template <class T>
inline constexpr DType dtype_of = detail::dtype_for<std::remove_cv_t<T>>();

}  // namespace tapegrad
