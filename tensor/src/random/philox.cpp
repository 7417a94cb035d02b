#include "tensor/src/random/philox.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <type_traits>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/copy_loops.h"
#include "tensor/src/loops/simd.h"
#include "tensor/src/threads/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/src/random/philox.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Each word of a block lies in the low half of a 64-bit lane, whose high half is ignored.
using Lanes = hn::CappedTag<uint64_t, 8>;
using Words = hn::Vec<Lanes>;

HWY_INLINE Words wide_product(Words words, uint32_t factor) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(Lanes(), (hn::GetLane(words) & UINT32_MAX) * factor);
#else
  const hn::Repartition<uint32_t, Lanes> halves;
  return hn::MulEven(hn::BitCast(halves, words), hn::Set(halves, factor));
#endif
}

HWY_INLINE Words paired(Words low, Words high) {
  return hn::Or(hn::And(low, hn::Set(Lanes(), UINT32_MAX)), hn::ShiftLeft<32>(high));
}

/// Each element of `out` holds two words, and has room for `count` blocks rounded up to 32.
void philox(Stream stream, uint64_t first, int64_t count, uint64_t* HWY_RESTRICT out) {
  // Each round waits for the products of the last, so several vectors go through side by side.
  constexpr int kChains = HWY_TARGET == HWY_SCALAR ? 1 : 4;
  const Lanes lanes;
  const auto width = static_cast<int64_t>(hn::Lanes(lanes));
  for (int64_t block = 0; block < count; block += kChains * width) {
    Words a[kChains];
    Words b[kChains];
    Words c[kChains];
    Words d[kChains];
    for (int v = 0; v < kChains; ++v) {
      a[v] = hn::Add(hn::Set(lanes, first + static_cast<uint64_t>(block + v * width)),
                     hn::Iota(lanes, 0));
      b[v] = hn::ShiftRight<32>(a[v]);
      c[v] = hn::Set(lanes, stream.offset);
      d[v] = hn::Set(lanes, stream.offset >> 32);
    }
    for (uint64_t round = 0; round < 10; ++round) {
      const Words low_key = hn::Set(lanes, stream.seed + round * 0x9E3779B9);
      const Words high_key = hn::Set(lanes, (stream.seed >> 32) + round * 0xBB67AE85);
      for (int v = 0; v < kChains; ++v) {
        const Words from_a = wide_product(a[v], 0xD2511F53);
        const Words from_c = wide_product(c[v], 0xCD9E8D57);
        a[v] = hn::Xor(hn::ShiftRight<32>(from_c), hn::Xor(b[v], low_key));
        c[v] = hn::Xor(hn::ShiftRight<32>(from_a), hn::Xor(d[v], high_key));
        b[v] = from_c;
        d[v] = from_a;
      }
    }
    for (int v = 0; v < kChains; ++v) {
      hn::StoreInterleaved2(paired(a[v], b[v]), paired(c[v], d[v]), lanes,
                            out + 2 * (block + v * width));
    }
  }
}

// The loops below are plain, for the compiler to vectorise for each instruction set.

using Word [[gnu::may_alias]] = uint32_t;

void to_uniform(const Word* HWY_RESTRICT words, float* HWY_RESTRICT out, int64_t count, int bits) {
  const float unit = 1.0F / static_cast<float>(1 << bits);
  for (int64_t i = 0; i < count; ++i) {
    out[i] = static_cast<float>(static_cast<int32_t>(words[i] >> (32 - bits))) * unit;
  }
}

/// The nearest floating number. Few instruction sets convert vectors of 64-bit integers, so each
/// half of one is planted in the fraction of a double.
HWY_INLINE double nearest_to(int64_t x) {
  const auto bits = static_cast<uint64_t>(x);
  const auto high = __builtin_bit_cast(double, (bits >> 32) ^ 0x4530'0000'8000'0000);
  const auto low = __builtin_bit_cast(double, (bits & UINT32_MAX) | 0x4330'0000'0000'0000);
  return high - (0x1p84 + 0x1p63 + 0x1p52) + low;
}
HWY_INLINE float nearest_to(int32_t x) { return static_cast<float>(x); }

void to_uniform_doubles(const uint64_t* HWY_RESTRICT words, double* HWY_RESTRICT out,
                        int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    out[i] = nearest_to(static_cast<int64_t>(words[i] >> 11)) * 0x1p-53;
  }
}

void to_flags(const Word* HWY_RESTRICT words, float* HWY_RESTRICT out, int64_t count,
              uint32_t highest) {
  for (int64_t i = 0; i < count; ++i) out[i] = words[i] <= highest ? 1.0F : 0.0F;
}

/// Replaces each chance with whether its draw falls below it.
void to_outcomes(const uint64_t* HWY_RESTRICT words, double* HWY_RESTRICT chances, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    chances[i] = nearest_to(static_cast<int64_t>(words[i] >> 11)) * 0x1p-53 < chances[i] ? 1 : 0;
  }
}

/// The sum of `Term(i) * x^i` for i in [First, Count).
template <auto Term, int Count, int First = 0, class T>
HWY_INLINE T series(T x) {
  constexpr auto kTerm = static_cast<T>(Term(First));
  if constexpr (First + 1 == Count) {
    return kTerm;
  } else {
    return kTerm + x * series<Term, Count, First + 1>(x);
  }
}

// Taylor series in x^2 of atanh(x) / x, cos(x) and sin(x) / x.
constexpr double atanh_term(int i) { return 1.0 / (2 * i + 1); }
constexpr double cos_term(int i) { return i == 0 ? 1 : -cos_term(i - 1) / (2 * i * (2 * i - 1)); }
constexpr double sin_term(int i) { return cos_term(i) / (2 * i + 1); }

/// Box and Muller's transform: each pair of integers gives a radius and an angle.
template <class T, class Bits>
HWY_INLINE void to_normal(const void* HWY_RESTRICT words, T* HWY_RESTRICT out, int64_t pairs,
                          T variance) {
  using Signed = std::make_signed_t<Bits>;
  constexpr int kTerms = sizeof(T) == 4 ? 5 : 10;
  constexpr int kWidth = 8 * sizeof(T);
  constexpr int kFraction = std::numeric_limits<T>::digits - 1;
  constexpr T kUnit = T{1} / static_cast<T>(Bits{1} << (kWidth - 1));
  constexpr auto kRootHalf = std::bit_cast<Signed>(std::numbers::sqrt2_v<T> / 2);
  for (int64_t i = 0; i < pairs; ++i) {
    Bits first;
    Bits second;
    std::memcpy(&first, static_cast<const Bits*>(words) + 2 * i, sizeof first);
    std::memcpy(&second, static_cast<const Bits*>(words) + 2 * i + 1, sizeof second);

    // u = mantissa * 2^exponent lies in (0, 1], with the mantissa within a factor √2 of one.
    const T u = (nearest_to(static_cast<Signed>(first >> 1)) + T{0.5}) * kUnit;
    const Signed exponent = (__builtin_bit_cast(Signed, u) - kRootHalf) >> kFraction;
    const T mantissa =
        __builtin_bit_cast(T, __builtin_bit_cast(Signed, u) - (exponent << kFraction));
    const T ratio = (mantissa - 1) / (mantissa + 1);
    const T log_u = nearest_to(exponent) * std::numbers::ln2_v<T> +
                    2 * ratio * series<atanh_term, kTerms>(ratio * ratio);
    const T radius = std::sqrt(-2 * variance * log_u);

    // An angle within 45° of the x axis. Two spare bits mirror it into the other quarters.
    const T angle = nearest_to(static_cast<Signed>(second & ~Bits{3}) + 2) *
                    (kUnit * std::numbers::pi_v<T> / 4);
    const Bits sign = second << (kWidth - 1);
    const T cosine = series<cos_term, kTerms>(angle * angle);
    const T sine = angle * series<sin_term, kTerms>(angle * angle);
    const Bits x = __builtin_bit_cast(Bits, radius * cosine) ^ sign;
    const Bits y = __builtin_bit_cast(Bits, radius * sine);
    const Bits swap = (x ^ y) & (Bits{0} - ((second >> 1) & 1));
    out[2 * i] = __builtin_bit_cast(T, x ^ swap);
    out[2 * i + 1] = __builtin_bit_cast(T, y ^ swap);
  }
}

void to_normal_floats(const void* words, float* out, int64_t pairs, float variance) {
  to_normal<float, uint32_t>(words, out, pairs, variance);
}

void to_normal_doubles(const void* words, double* out, int64_t pairs, double variance) {
  to_normal<double, uint64_t>(words, out, pairs, variance);
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {
namespace {

HWY_EXPORT(philox);
HWY_EXPORT(to_uniform);
HWY_EXPORT(to_uniform_doubles);
HWY_EXPORT(to_flags);
HWY_EXPORT(to_outcomes);
HWY_EXPORT(to_normal_floats);
HWY_EXPORT(to_normal_doubles);

constexpr int64_t kRunBlocks = 256;
using Run = std::array<uint64_t, 2 * kRunBlocks>;

const uint32_t* words_of(const Run& run) { return reinterpret_cast<const uint32_t*>(run.data()); }

/// Calls `use(run, to, first, length)` for pieces of `out`, to write each as T. An element takes
/// `words_each` words, and the parts of a complex one count as elements if `by_parts`.
template <class T, class Use>
void for_each_run(Stream stream, const Tensor& out, bool by_parts, int64_t words_each,
                  const Use& use) {
  const DType dtype = by_parts ? real_dtype(out.dtype()) : out.dtype();
  const int64_t size = element_size(dtype);
  const int64_t count = out.numel() * (dtype == out.dtype() ? 1 : 2);
  const CastLoop cast = dtype == dtype_of<T> ? nullptr : cast_loop_for(dtype, dtype_of<T>);
  const int64_t run_length = 4 * kRunBlocks / words_each;
  const auto generate = TAPEGRAD_DISPATCH(philox);
  std::byte* const bytes = bytes_of(out);
  split_work(ceil_div(count, run_length), 4 * kRunBlocks, [&](int64_t begin, int64_t end) {
    alignas(64) Run run;
    alignas(64) T uncast[sizeof run / sizeof(T)];
    for (int64_t index = begin; index < end; ++index) {
      const int64_t first = index * run_length;
      const int64_t length = std::min(run_length, count - first);
      generate(stream, static_cast<uint64_t>(index * kRunBlocks), ceil_div(length * words_each, 4),
               run.data());
      use(run, cast ? uncast : reinterpret_cast<T*>(bytes) + first, first, length);
      if (cast) cast(bytes + first * size, reinterpret_cast<const std::byte*>(uncast), length);
    }
  });
}

template <class T, class Transform>
void draw_pairs(Stream stream, const Tensor& out, Transform transform) {
  const T variance = is_complex(out.dtype()) ? 0.5 : 1;
  constexpr int64_t kWords = sizeof(T) / 4;
  for_each_run<T>(stream, out, true, kWords, [&](const Run& run, T* to, int64_t, int64_t length) {
    transform(run.data(), to, length / 2, variance);
    if (length % 2 == 0) return;
    T last[2];
    transform(words_of(run) + (length - 1) * kWords, last, 1, variance);
    to[length - 1] = last[0];
  });
}

/// floor(range * fraction / 2^128): with that many bits the bias is below 2^-64.
uint64_t scale_to_range(uint64_t range, const uint64_t* fraction) {
  using Wide = __uint128_t;
  return static_cast<uint64_t>((Wide{fraction[1]} * range + (Wide{fraction[0]} * range >> 64)) >>
                               64);
}

}  // namespace

void draw_uniform(Stream stream, const Tensor& out, int bits) {
  if (real_dtype(out.dtype()) == DType::Float64) {
    return for_each_run<double>(stream, out, true, 2,
                                [](const Run& run, double* to, int64_t, int64_t length) {
                                  TAPEGRAD_DISPATCH(to_uniform_doubles)(run.data(), to, length);
                                });
  }
  for_each_run<float>(stream, out, true, 1,
                      [=](const Run& run, float* to, int64_t, int64_t length) {
                        TAPEGRAD_DISPATCH(to_uniform)(words_of(run), to, length, bits);
                      });
}

void draw_normal(Stream stream, const Tensor& out) {
  if (real_dtype(out.dtype()) == DType::Float64) {
    return draw_pairs<double>(stream, out, TAPEGRAD_DISPATCH(to_normal_doubles));
  }
  draw_pairs<float>(stream, out, TAPEGRAD_DISPATCH(to_normal_floats));
}

void draw_bernoulli(Stream stream, const Tensor& out, double p) {
  const int64_t hits = std::llround(p * 0x1p32);
  if (hits == 0) return fill(out, 0);
  const auto draw = [=](const Run& run, float* to, int64_t /*first*/, int64_t length) {
    TAPEGRAD_DISPATCH(to_flags)(words_of(run), to, length, static_cast<uint32_t>(hits - 1));
  };
  for_each_run<float>(stream, out, false, 1, draw);
}

template <class T>
void draw_bernoulli_part(Stream stream, T* out, uint64_t first, int64_t count, double p) {
  const int64_t hits = std::llround(p * 0x1p32);
  if (hits == 0) return static_cast<void>(std::fill_n(out, count, T{0}));
  alignas(64) Run run;
  alignas(64) float flags[4 * kRunBlocks];
  for (int64_t done = 0, length = 0; done < count; done += length, first += length) {
    const auto skipped = static_cast<int64_t>(first % 4);
    length = std::min(count - done, 4 * kRunBlocks - skipped);
    TAPEGRAD_DISPATCH(philox)(stream, first / 4, ceil_div(skipped + length, 4), run.data());
    TAPEGRAD_DISPATCH(to_flags)
    (words_of(run) + skipped, flags, length, static_cast<uint32_t>(hits - 1));
    std::copy_n(flags, length, out + done);
  }
}

template void draw_bernoulli_part(Stream, float*, uint64_t, int64_t, double);
template void draw_bernoulli_part(Stream, double*, uint64_t, int64_t, double);

void draw_bernoulli(Stream stream, const Tensor& out, const Tensor& chances) {
  const CastLoop widen = cast_loop_for(DType::Float64, chances.dtype());
  const std::byte* const from = bytes_of(chances);
  const int64_t size = element_size(chances.dtype());
  const auto draw = [=](const Run& run, double* to, int64_t first, int64_t length) {
    widen(reinterpret_cast<std::byte*>(to), from + first * size, length);
    TAPEGRAD_DISPATCH(to_outcomes)(run.data(), to, length);
  };
  for_each_run<double>(stream, out, false, 2, draw);
}

void draw_integers(Stream stream, const Tensor& out, int64_t low, int64_t high) {
  const auto lowest = static_cast<uint64_t>(low);
  const uint64_t range = static_cast<uint64_t>(high) - lowest;
  const auto draw = [=](const Run& run, int64_t* HWY_RESTRICT to, int64_t, int64_t length) {
    for (int64_t i = 0; i < length; ++i) {
      to[i] = static_cast<int64_t>(lowest + scale_to_range(range, &run[2 * i]));
    }
  };
  for_each_run<int64_t>(stream, out, false, 4, draw);
}

void draw_permutation(Stream stream, const Tensor& out) {
  // Fisher and Yates's shuffle, inside out. `order[i]` first holds the index to swap i with.
  const auto draw = [](const Run& run, int64_t* to, int64_t first, int64_t length) {
    for (int64_t i = 0; i < length; ++i) {
      to[i] =
          static_cast<int64_t>(scale_to_range(static_cast<uint64_t>(first + i + 1), &run[2 * i]));
    }
  };
  for_each_run<int64_t>(stream, out, false, 4, draw);
  auto* const order = elements<int64_t>(out);
  for (int64_t i = 0, count = out.numel(); i < count; ++i) {
    const int64_t partner = order[i];
    order[i] = order[partner];
    order[partner] = i;
  }
}

}  // namespace tapegrad::kernels
#endif
