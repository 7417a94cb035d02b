#include <algorithm>
#include <array>
#include <bit>
#include <type_traits>
#include <utility>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/loops/copy_loops.h"
#include "tensor/src/loops/simd.h"

#ifndef TAPEGRAD_CAST_TABLE
#define TAPEGRAD_CAST_TABLE
namespace tapegrad::kernels {
namespace {

constexpr int64_t kCastBlock = 512;

struct CastTable {
  CastLoop& at(DType to, DType from) {
    // Int8 and UInt8 wrap to the same bits.
    const DType written = to == DType::Int8 ? DType::UInt8 : to;
    return loops[static_cast<size_t>(written)][static_cast<size_t>(from)];
  }

  CastLoop loops[kDTypeCount][kDTypeCount];
  /// The first step to a 16-bit float from Int32, Int64 and Float64.
  std::array<CastLoop, 3> for_half;
};

}  // namespace
}  // namespace tapegrad::kernels
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/src/loops/cast_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

template <class To, class From>
HWY_NOINLINE void cast_plainly(std::byte* to, const std::byte* from, int64_t count) {
  using Read = std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>;
  To* __restrict out = reinterpret_cast<To*>(to);
  const Read* __restrict in = reinterpret_cast<const Read*>(from);
  for (int64_t i = 0; i < count; ++i) {
    Read value = in[i];
    // Borrowed memory may store true as any byte but zero.
    if constexpr (std::is_same_v<From, bool>) value = std::min<uint8_t>(value, 1);
    out[i] = convert<To>(value);
  }
}

/// Casts through Int32, which has vector conversions in every instruction set. False, with useless
/// results, unless all magnitudes are below 2^kBits. It has no branches, so that it vectorises.
template <int kBits, class To, class From>
HWY_INLINE bool try_cast_small(To* __restrict to, const From* __restrict from, int64_t count) {
  using Bits = hwy::UnsignedFromSize<sizeof(From)>;
  constexpr int kSign = 8 * sizeof(From) - 1;
  constexpr Bits kSignBit = Bits{1} << kSign;
  constexpr auto kLimit = std::bit_cast<Bits>(static_cast<From>(int64_t{1} << kBits));
  Bits seen = 0;
  for (int64_t i = 0; i < count; ++i) {
    auto bits = std::bit_cast<Bits>(from[i]);
    if constexpr (std::is_integral_v<From>) {
      seen |= bits + kLimit;
    } else {
      const Bits excess = (bits & ~kSignBit) + (kSignBit - kLimit);
      seen |= excess;
      bits &= (excess >> kSign) - 1;
    }
    to[i] = static_cast<To>(static_cast<int32_t>(std::bit_cast<From>(bits)));
  }
  return seen < (std::is_integral_v<From> ? 2 * kLimit : kSignBit);
}

/// Between floats and integers, which are mostly small.
template <class To, class From>
void cast_small_first(std::byte* to, const std::byte* from, int64_t count) {
  for (int64_t first = 0; first < count; first += kCastBlock) {
    const int64_t length = std::min(kCastBlock, count - first);
    To* out = reinterpret_cast<To*>(to) + first;
    const From* in = reinterpret_cast<const From*>(from) + first;
    if (try_cast_small<31>(out, in, length)) continue;
    for (int64_t i = 0; i < length; ++i) out[i] = convert<To>(in[i]);
  }
}

/// Gives floats that round to 16 bits as the numbers themselves do.
template <class From>
void cast_for_half(std::byte* to, const std::byte* from, int64_t count) {
  auto* out = reinterpret_cast<float*>(to);
  const auto* in = reinterpret_cast<const From*>(from);
  if constexpr (std::is_integral_v<From>) {
    if (try_cast_small<24>(out, in, count)) return;
  }
  for (int64_t i = 0; i < count; ++i) out[i] = detail::float_for_half(in[i]);
}

template <class From, class... To>
void list_plain_casts(CastTable& table) {
  ((table.at(dtype_of<To>, dtype_of<From>) = cast_plainly<To, From>), ...);
}

template <class From, class... To>
void list_small_first_casts(CastTable& table) {
  ((table.at(dtype_of<To>, dtype_of<From>) = cast_small_first<To, From>), ...);
}

/// The everyday pairs, and enough others that the rest take two or three steps.
void list_direct_casts(CastTable* casts) {
  using Complex64 = std::complex<float>;
  using Complex128 = std::complex<double>;
  CastTable& table = *casts;
  list_plain_casts<bool, int32_t, int64_t, float>(table);
  list_plain_casts<uint8_t, int32_t, float>(table);
  list_plain_casts<int8_t, int32_t, float>(table);
  list_plain_casts<int16_t, int32_t, float>(table);
  list_plain_casts<int32_t, bool, uint8_t, int16_t, int64_t, float, double>(table);
  list_plain_casts<int64_t, bool, int32_t>(table);
  list_plain_casts<float, bool, double, Complex64, Complex128>(table);
  list_plain_casts<double, bool, float, Complex128>(table);
  list_plain_casts<Complex64, bool, float, Complex128>(table);
  list_plain_casts<Complex128, bool, double, Complex64>(table);
  list_small_first_casts<int64_t, float, double>(table);
  list_small_first_casts<float, uint8_t, int16_t, int32_t, int64_t>(table);
  list_small_first_casts<double, int32_t, int64_t>(table);
  table.for_half = {cast_for_half<int32_t>, cast_for_half<int64_t>, cast_for_half<double>};
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {
namespace {

HWY_EXPORT(list_direct_casts);

CastTable& direct_casts() {
  return once([] {
    CastTable table{};
    TAPEGRAD_DISPATCH(list_direct_casts)(&table);
    for (const DType half : {DType::Float16, DType::BFloat16}) {
      table.at(DType::Float32, half) = half_casts(half).widen;
      table.at(half, DType::Float32) = half_casts(half).round;
    }
    return table;
  });
}

/// For a pair with no direct cast: a dtype on the way that does not change the result.
DType stepping_stone(DType to, DType from) {
  if (is_complex(from)) return real_dtype(from);
  if (is_complex(to) && !is_half(from)) return real_dtype(to);
  return is_half(from) || is_half(to) ? DType::Float32 : DType::Int32;
}

[[gnu::noinline]] void cast_in_two_steps(std::byte* to, const std::byte* from, int64_t count,
                                         DType to_dtype, DType from_dtype) {
  if (to_dtype == from_dtype) {
    std::copy_n(from, count * element_size(to_dtype), to);
    return;
  }
  alignas(64) std::byte between[kCastBlock * sizeof(double)];
  const DType stone = stepping_stone(to_dtype, from_dtype);
  CastLoop first_step = cast_loop_for(stone, from_dtype);
  if (is_half(to_dtype)) {
    if (from_dtype == DType::Int32) first_step = direct_casts().for_half[0];
    if (from_dtype == DType::Int64) first_step = direct_casts().for_half[1];
    if (from_dtype == DType::Float64) first_step = direct_casts().for_half[2];
  }
  const CastLoop second_step = cast_loop_for(to_dtype, stone);
  for (int64_t first = 0; first < count; first += kCastBlock) {
    const int64_t length = std::min(kCastBlock, count - first);
    first_step(between, from + first * element_size(from_dtype), length);
    second_step(to + first * element_size(to_dtype), between, length);
  }
}

template <size_t kPair>
void cast_pair_in_two_steps(std::byte* to, const std::byte* from, int64_t count) {
  cast_in_two_steps(to, from, count, static_cast<DType>(kPair / kDTypeCount),
                    static_cast<DType>(kPair % kDTypeCount));
}

template <size_t... kPairs>
constexpr std::array<CastLoop, sizeof...(kPairs)> two_step_casts(
    std::index_sequence<kPairs...> /*pairs*/) {
  return {cast_pair_in_two_steps<kPairs>...};
}

}  // namespace

CastLoop cast_loop_for(DType to, DType from) {
  static constexpr auto kTwoSteps =
      two_step_casts(std::make_index_sequence<kDTypeCount * kDTypeCount>());
  if (const CastLoop direct = direct_casts().at(to, from)) return direct;
  return kTwoSteps[static_cast<size_t>(to) * kDTypeCount + static_cast<size_t>(from)];
}

}  // namespace tapegrad::kernels
#endif
