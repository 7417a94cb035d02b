// Internal interface, open to all higher layers.
#pragma once

#include <tapegrad/dtype.h>
#include <tapegrad/scalar.h>

#include <complex>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace tapegrad {

inline constexpr size_t kDTypeCount = static_cast<size_t>(DType::Complex128) + 1;

/// Whether `dtype` is one of the enumerators.
constexpr bool is_valid(DType dtype) { return static_cast<size_t>(dtype) < kDTypeCount; }

/// From the lowest to the highest: each kind can represent the numbers of those before it.
enum class DTypeKind { Bool, Integer, Floating, Complex };

constexpr DTypeKind kind_of(DType dtype) {
  if (dtype == DType::Bool) return DTypeKind::Bool;
  if (is_integer(dtype)) return DTypeKind::Integer;
  return is_floating(dtype) ? DTypeKind::Floating : DTypeKind::Complex;
}

constexpr bool is_higher_kind(DType a, DType b) { return kind_of(a) > kind_of(b); }
constexpr bool is_differentiable(DType dtype) { return is_floating(dtype) || is_complex(dtype); }
constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }

/// The dtype that arithmetic is done in: Float32 for the 16-bit floats, else `dtype`.
constexpr DType compute_dtype(DType dtype) { return is_half(dtype) ? DType::Float32 : dtype; }

/// The dtype of the parts of a complex dtype, else `dtype`.
constexpr DType real_dtype(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::Complex64 ? DType::Float32 : DType::Float64;
}

/// The floating dtype `real`, or its complex one if `kind` is complex.
inline DType of_same_kind(DType kind, DType real) {
  return is_complex(kind) ? promote_types(real, DType::Complex64) : real;
}

/// For a floating dtype, the gap between 1 and the next number.
constexpr double epsilon_of(DType dtype) {
  switch (dtype) {
    case DType::Float16: return 0x1p-10;
    case DType::BFloat16: return 0x1p-7;
    case DType::Float32: return 0x1p-23;
    default: return 0x1p-52;
  }
}

/// The dtype that a literal gives: Bool, Int64, the default dtype or its complex one.
DType default_dtype(const Scalar& number);

/// Throws DTypeError unless `dtype` is one of the enumerators.
void check_valid(DType dtype);

/// Throws DTypeError if `dtype` is an integer type whose range does not hold `number`, or if it is
/// real and `number` has an imaginary part.
void check_fits(const Scalar& number, DType dtype);

template <class T>
inline constexpr bool kIsComplex = is_complex(dtype_of<T>);
template <class T>
inline constexpr bool kIsHalf = is_half(dtype_of<T>);

/// Calls `visit.template operator()<T>()` with the element type of `dtype`:
/// `visit_dtype(dtype, [&]<class T>() { … })`. Use `if constexpr` to leave types out of the build.
template <class Visit>
decltype(auto) visit_dtype(DType dtype, Visit&& visit) {
  switch (dtype) {
    case DType::Bool: return visit.template operator()<bool>();
    case DType::UInt8: return visit.template operator()<uint8_t>();
    case DType::Int8: return visit.template operator()<int8_t>();
    case DType::Int16: return visit.template operator()<int16_t>();
    case DType::Int32: return visit.template operator()<int32_t>();
    case DType::Int64: return visit.template operator()<int64_t>();
    case DType::Float16: return visit.template operator()<Float16>();
    case DType::BFloat16: return visit.template operator()<BFloat16>();
    case DType::Float32: return visit.template operator()<float>();
    case DType::Float64: return visit.template operator()<double>();
    case DType::Complex64: return visit.template operator()<std::complex<float>>();
    default: return visit.template operator()<std::complex<double>>();
  }
}

/// An element of any dtype of this size, for kernels that only move data. All zeros is zero.
template <size_t Size>
struct [[gnu::may_alias]] Bytes {
  std::byte bytes[Size];
};

/// Like `visit_dtype`, with `Bytes` of the element size: five instantiations instead of twelve.
template <class Visit>
decltype(auto) visit_element_size(DType dtype, Visit&& visit) {
  switch (element_size(dtype)) {
    case 1: return visit.template operator()<Bytes<1>>();
    case 2: return visit.template operator()<Bytes<2>>();
    case 4: return visit.template operator()<Bytes<4>>();
    case 8: return visit.template operator()<Bytes<8>>();
    default: return visit.template operator()<Bytes<16>>();
  }
}

/// Reads an element. Borrowed memory may store true as any byte but zero, which no C++ bool holds.
template <class T>
T load_element(const T* element) {
  if constexpr (std::is_same_v<T, bool>) {
    return *reinterpret_cast<const uint8_t*>(element) != 0;
  } else {
    return *element;
  }
}

/// Converts one element, with a defined result for every value: complex to real drops the
/// imaginary part, floating to integer truncates and saturates at Int64's range (NaN gives 0),
/// and integers wrap.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (kIsHalf<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != From{};
  } else if constexpr (kIsComplex<From> && kIsComplex<To>) {
    return To(value);
  } else if constexpr (kIsComplex<From>) {
    return convert<To>(value.real());
  } else if constexpr (kIsComplex<To>) {
    return To(static_cast<typename To::value_type>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    constexpr auto kLimit = static_cast<From>(0x1p63);
    if (value >= -kLimit && value < kLimit) return static_cast<To>(static_cast<int64_t>(value));
    return static_cast<To>(value > 0 ? INT64_MAX : (value < 0 ? INT64_MIN : 0));
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace tapegrad
