#include <algorithm>
#include <cstring>
#include <limits>
#include <tuple>

#include "ops/src/sorting/kernels/sort_keys.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/sorting/kernels/sort_keys_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/common/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

template <class Bits, class Key, class ToKey>
HWY_INLINE void map_to_keys(Key* HWY_RESTRICT keys, const std::byte* HWY_RESTRICT elements,
                            int64_t count, Key flip, ToKey to_key) {
  for (int64_t i = 0; i < count; ++i) {
    Bits bits;
    std::memcpy(&bits, elements + i * int64_t{sizeof bits}, sizeof bits);
    keys[i] = to_key(Key{bits}) ^ flip;
  }
}

/// The two zeros share a key, and all NaNs share the largest.
template <class Bits, class Key>
HWY_INLINE void map_floats_to_keys(Key* keys, const std::byte* elements, int64_t count, Key flip,
                                   Key infinity) {
  map_to_keys<Bits>(keys, elements, count, flip, [=](Key bits) HWY_ATTR {
    const Key size = bits & std::numeric_limits<Bits>::max();
    const Key negative = -static_cast<Key>(bits < 0);
    const Key is_nan = -static_cast<Key>(size > infinity);
    return (((size ^ negative) - negative) & ~is_nan) | ((infinity + 1) & is_nan);
  });
}

template <class Key>
void make_sort_keys(Key* keys, const std::byte* from, DType dtype, int64_t count, bool descending) {
  const Key flip = descending ? -1 : 0;
  const auto same = [](Key x) HWY_ATTR { return x; };
  if constexpr (sizeof(Key) == sizeof(int64_t)) {
    if (dtype == DType::Int64) return map_to_keys<Key>(keys, from, count, flip, same);
    map_floats_to_keys<Key>(keys, from, count, flip, Key{0x7FF} << 52);
  } else if (dtype == DType::Float32) {
    map_floats_to_keys<Key>(keys, from, count, flip, 0x7F800000);
  } else if (is_floating(dtype)) {
    map_floats_to_keys<int16_t>(keys, from, count, flip, dtype == DType::Float16 ? 0x7C00 : 0x7F80);
  } else if (dtype == DType::Int32) {
    map_to_keys<Key>(keys, from, count, flip, same);
  } else if (dtype == DType::Int16) {
    map_to_keys<int16_t>(keys, from, count, flip, same);
  } else {
    // Borrowed memory may store true as any byte but zero.
    const Key sign = dtype == DType::Int8 ? 0x80 : 0;
    const Key most = dtype == DType::Bool ? 1 : 0xFF;
    map_to_keys<uint8_t>(keys, from, count, flip,
                         [=](Key x) HWY_ATTR { return std::min(x ^ sign, most); });
  }
}

template <class Key>
KeyBounds<Key> bounds_of_keys(const Key* keys, int64_t count) {
  Key least = keys[0];
  Key most = keys[0];
  Key differing = 0;
  for (int64_t i = 0; i < count; ++i) {
    least = keys[i] < least ? keys[i] : least;
    most = keys[i] > most ? keys[i] : most;
    differing |= keys[i] ^ keys[0];
  }
  return {least, most, differing};
}

template <class Key>
void least_of_key_groups(Key* least, int64_t groups, const Key* keys, int64_t count) {
  std::copy_n(keys, groups, least);
  for (int64_t first = groups; first < count; first += groups) {
    for_lanes<Key>(std::min(groups, count - first), [=](auto d, int64_t i) HWY_ATTR {
      hn::StoreU(hn::Min(hn::LoadU(d, least + i), hn::LoadU(d, keys + first + i)), d, least + i);
    });
  }
}

template <class Key>
int64_t find_keys_up_to(int64_t* positions, const Key* keys, int64_t count, Key limit) {
  int64_t found = 0;
  for_lanes<Key>(count, [&](auto d, int64_t first) HWY_ATTR {
    if (hn::AllTrue(d, hn::Gt(hn::LoadU(d, keys + first), hn::Set(d, limit)))) return;
    for (size_t lane = 0; lane < hn::MaxLanes(d); ++lane) {
      const int64_t i = first + static_cast<int64_t>(lane);
      positions[found] = i;
      found += static_cast<int64_t>(keys[i] <= limit);
    }
  });
  return found;
}

/// Quadratic, but with whole vectors and no branch that depends on the keys.
template <class Key>
void order_keys_by_counting(int64_t* order, const Key* keys, int64_t count) {
  if (count <= 4) {
    TAPEGRAD_UNROLL for (int64_t i = 0; i < 4; ++i) {
      if (i == count) break;
      int64_t place = 0;
      TAPEGRAD_UNROLL for (int64_t j = 0; j < 4; ++j) {
        if (j < count)
          place += static_cast<int64_t>(j < i ? keys[j] <= keys[i] : keys[j] < keys[i]);
      }
      order[place] = i;
    }
    return;
  }
  Key below[kMostCountedKeys];
  // The last vectors overlap those before, so there is no tail.
  const auto count_below = [&]<int Vectors>(auto d) HWY_ATTR {
    constexpr auto kStep = static_cast<int64_t>(hn::MaxLanes(decltype(d)()));
    for (int64_t first = 0; first < count; first += Vectors * kStep) {
      hn::Vec<decltype(d)> own[Vectors];
      hn::Vec<decltype(d)> sums[Vectors];
      const auto start = [&](int v) HWY_ATTR { return std::min(first + v * kStep, count - kStep); };
      TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) {
        own[v] = hn::LoadU(d, keys + start(v));
        sums[v] = hn::Zero(d);
      }
      for (int64_t j = 0; j < count; ++j) {
        const auto other = hn::Set(d, keys[j]);
        TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) {
          sums[v] = hn::Sub(sums[v], hn::VecFromMask(d, hn::Gt(own[v], other)));
        }
      }
      TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) hn::StoreU(sums[v], d, below + start(v));
    }
  };
  if (count >= kLanes<Key>) {
    count_below.template operator()<4>(Full<Key>());
  } else {
    count_below.template operator()<2>(hn::CappedTag<Key, 4>());
  }
  // Equal keys have as many below them, and take the places from there on in turn.
  uint8_t taken[kMostCountedKeys];
  for (int64_t i = 0; i < count; i += 32) std::memset(taken + i, 0, 32);
  for (int64_t i = 0; i < count; ++i) below[i] += taken[below[i]]++;
  for (int64_t i = 0; i < count; ++i) order[below[i]] = i;
}

template <class Key>
KeysAround split_keys(Key* low, Key* high, const Key* keys, int64_t count, Key pivot) {
  int64_t below = 0;
  int64_t above = 0;
  int64_t i = 0;
  // Narrower vectors are compressed through tables, which is slower than the plain loop.
  if constexpr (kLanes<Key> == kSpareKeys) {
    const Full<Key> d;
    for (const auto middle = hn::Set(d, pivot); i + kLanes<Key> <= count; i += kLanes<Key>) {
      const auto some = hn::LoadU(d, keys + i);
      const auto is_low = hn::Lt(some, middle);
      const auto is_high = hn::Gt(some, middle);
      hn::StoreU(hn::Compress(some, is_low), d, low + below);
      hn::StoreU(hn::Compress(some, is_high), d, high + above);
      below += static_cast<int64_t>(hn::CountTrue(d, is_low));
      above += static_cast<int64_t>(hn::CountTrue(d, is_high));
    }
  }
  for (; i < count; ++i) {
    const Key key = keys[i];
    low[below] = high[above] = key;
    below += static_cast<int64_t>(key < pivot);
    above += static_cast<int64_t>(key > pivot);
  }
  return {below, above};
}

template <class Key>
int64_t find_equal_key(const Key* keys, int64_t count, Key sought, int64_t skipped) {
  const Full<Key> d;
  int64_t i = 0;
  for (; i + kLanes<Key> <= count; i += kLanes<Key>) {
    const auto equal = hn::Eq(hn::LoadU(d, keys + i), hn::Set(d, sought));
    const auto found = static_cast<int64_t>(hn::CountTrue(d, equal));
    if (found > 0 && skipped == 0) return i + hn::FindFirstTrue(d, equal);
    if (found > skipped) break;
    skipped -= found;
  }
  while ((skipped -= static_cast<int64_t>(keys[i] == sought)) >= 0) ++i;
  return i;
}

template <class... Key>
constexpr std::tuple<SortKeyKernels<Key>...> kSortKeyKernelsOf{
    {make_sort_keys<Key>, bounds_of_keys<Key>, least_of_key_groups<Key>, find_keys_up_to<Key>,
     order_keys_by_counting<Key>, split_keys<Key>, find_equal_key<Key>}...};

const auto* list_sort_key_kernels() { return &kSortKeyKernelsOf<int32_t, int64_t>; }

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(list_sort_key_kernels);

template <class Key>
SortKeyKernels<Key> best_sort_key_kernels() {
  return std::get<SortKeyKernels<Key>>(*TAPEGRAD_DISPATCH(list_sort_key_kernels)());
}

template SortKeyKernels<int32_t> best_sort_key_kernels();
template SortKeyKernels<int64_t> best_sort_key_kernels();

}  // namespace tapegrad::kernels
#endif
