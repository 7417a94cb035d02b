// Internal interface, open to ops/src/graphs/.
// Copies of rows of any length. Compiled once for each instruction set: include it after
// <hwy/foreach_target.h>.
#if defined(TAPEGRAD_COPY_BYTES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_COPY_BYTES_INL_H
#undef TAPEGRAD_COPY_BYTES_INL_H
#else
#define TAPEGRAD_COPY_BYTES_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <size_t kBytes>
HWY_INLINE void copy_chunk(std::byte* to, const std::byte* from) {
  const hn::CappedTag<uint8_t, kBytes> d;
  if constexpr (hn::MaxLanes(d) <= 16) {
    std::memcpy(to, from, kBytes);
  } else {
    for (size_t at = 0; at < kBytes; at += hn::MaxLanes(d)) {
      hn::StoreU(hn::LoadU(d, reinterpret_cast<const uint8_t*>(from + at)), d,
                 reinterpret_cast<uint8_t*>(to + at));
    }
  }
}

/// For at least 64 bytes.
HWY_INLINE void copy_long_row(std::byte* to, const std::byte* from, int64_t bytes) {
  const auto skew = static_cast<int64_t>(reinterpret_cast<uintptr_t>(to) % 64);
  // The string instruction behind a long memcpy can be ten times slower on unequal alignments.
  if (bytes >= 4096 && skew == static_cast<int64_t>(reinterpret_cast<uintptr_t>(from) % 64)) {
    std::memcpy(to, from, static_cast<size_t>(bytes));
    return;
  }
  copy_chunk<64>(to, from);
  for (int64_t at = 64 - skew; at < bytes - 64; at += 64) copy_chunk<64>(to + at, from + at);
  copy_chunk<64>(to + bytes - 64, from + bytes - 64);
}

/// Calls `visit(copy)` with the quickest `copy(to, from)` for rows of `bytes`, which is positive.
/// A short row is two moves, which may overlap.
template <class Visit>
HWY_INLINE void visit_row_copy(int64_t bytes, const Visit& visit) {
  const auto in_two = [&]<size_t kChunk>() HWY_ATTR {
    visit([last = static_cast<size_t>(bytes) - kChunk](std::byte* to, const std::byte* from)
              HWY_ATTR {
                copy_chunk<kChunk>(to, from);
                copy_chunk<kChunk>(to + last, from + last);
              });
  };
  if (bytes > 128) {
    return visit([bytes](std::byte* to, const std::byte* from)
                     HWY_ATTR { copy_long_row(to, from, bytes); });
  }
  if (bytes > 64) return in_two.template operator()<64>();
  if (bytes > 32) return in_two.template operator()<32>();
  if (bytes > 16) return in_two.template operator()<16>();
  if (bytes > 8) return in_two.template operator()<8>();
  if (bytes > 4) return in_two.template operator()<4>();
  if (bytes > 2) return in_two.template operator()<2>();
  in_two.template operator()<1>();
}

}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
