#include "ops/src/sorting/kernels/key_order.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// The bits in which keys differ, once the least is taken from each.
struct KeySpread {
  uint64_t least;
  int low_bit;
  int bits;
};

template <class Key>
KeySpread spread_of_keys(const SortKeyKernels<Key>& vector, const Key* keys, int64_t length) {
  const auto [least, most, differing] = vector.bounds(keys, length);
  const int low_bit = differing == 0 ? 0 : std::countr_zero(static_cast<uint64_t>(differing));
  const uint64_t range = static_cast<uint64_t>(most) - static_cast<uint64_t>(least);
  return {static_cast<uint64_t>(least), low_bit,
          static_cast<int>(std::bit_width(range >> low_bit))};
}

/// Counts a range of words by digit, and calls `use(word, count)` with each count before it rose.
template <class WordAt, class Use>
void count_by_digit(int64_t first, int64_t last, WordAt word_at, uint32_t* counters, int shift,
                    int bits, Use use) {
  // In groups, since a processor may hold loads back until it knows where earlier stores go.
  const auto count_group = [&]<int Size>() {
    uint64_t words[Size];
    uint32_t counts[Size];
    for (int i = 0; i < Size; ++i) words[i] = word_at(first + i);
    for (int i = 0; i < Size; ++i) counts[i] = counters[words[i] >> shift & ((1U << bits) - 1)]++;
    for (int i = 0; i < Size; ++i) use(words[i], counts[i]);
  };
  for (; first + 8 <= last; first += 8) count_group.template operator()<8>();
  for (; first < last; ++first) count_group.template operator()<1>();
}

/// One pass of a radix sort: moves `word_at(i)` to its place in `to` by the digit at `shift`, and
/// keeps the bits in `kept`. The order is the same however many parts the threads make.
template <class WordAt>
void distribute_by_digit(uint64_t* to, int64_t length, WordAt word_at, int shift, int bits,
                         uint64_t kept) {
  constexpr int64_t kLeastPart = 16384;
  const int64_t digits = int64_t{1} << bits;
  const int64_t parts =
      length < 2 * kLeastPart ? 1 : std::min<int64_t>(available_threads(), length / kLeastPart);
  const Scratch<uint32_t> places(parts * digits);
  const auto for_each_word = [&](auto use) {
    split_work(parts, kSerialNanoseconds, [&](int64_t first, int64_t last) {
      for (int64_t part = first; part < last; ++part) {
        count_by_digit(length * part / parts, length * (part + 1) / parts, word_at,
                       &places[part * digits], shift, bits, use);
      }
    });
  };
  std::fill_n(places.data(), parts * digits, 0);
  for_each_word([](uint64_t /*word*/, uint32_t /*count*/) {});
  uint32_t start = 0;
  for (int64_t digit = 0; digit < digits; ++digit) {
    start += std::exchange(places[digit], start);
    for (int64_t part = 1; part < parts; ++part) {
      start += std::exchange(places[part * digits + digit], start);
    }
  }
  for_each_word([=](uint64_t word, uint32_t place) { to[place] = word & kept; });
}

/// Turns sorted words into positions, and sorts each run whose keys agree but for their low bits.
template <class Key>
void settle_near_ties(int64_t* order, const Key* keys, int64_t length) {
  const auto before = [=](int64_t a, int64_t b) {
    return keys[a] != keys[b] ? keys[a] < keys[b] : a < b;
  };
  for (int64_t first = 0, last = 0; first < length; first = last) {
    const int64_t shared = order[first] >> 32;
    for (; last < length && order[last] >> 32 == shared; ++last) order[last] &= UINT32_MAX;
    if (last - first > 1 && !std::is_sorted(order + first, order + last, before)) {
      std::sort(order + first, order + last, before);
    }
  }
}

/// A radix sort of words that hold a position below the top 32 of the bits in which keys differ.
template <class Key>
void order_by_radix(const SortKeyKernels<Key>& vector, int64_t* order, const Key* keys,
                    int64_t length) {
  const KeySpread spread = spread_of_keys(vector, keys, length);
  if (spread.bits == 0) return std::iota(order, order + length, 0);
  const int bits = std::min(spread.bits, 32);
  const int shift = spread.low_bit + spread.bits - bits;
  const auto passes = static_cast<int>(ceil_div(bits, length < 2048 ? 8 : 11));
  const auto digit_bits = static_cast<int>(ceil_div(bits, passes));
  const Scratch<uint64_t> spare(passes > 1 ? length : 1);
  auto* to = reinterpret_cast<uint64_t*>(order);
  uint64_t* from = spare.data();
  if (passes % 2 == 0) std::swap(to, from);
  const auto first_word = [=, least = spread.least](int64_t i) {
    return (static_cast<uint64_t>(keys[i]) - least) >> shift << 32 | static_cast<uint64_t>(i);
  };
  for (int pass = 0; pass < passes; ++pass, std::swap(to, from)) {
    const uint64_t kept = pass + 1 == passes && bits == spread.bits ? UINT32_MAX : UINT64_MAX;
    const int digit = 32 + pass * digit_bits;
    if (pass == 0) {
      distribute_by_digit(to, length, first_word, digit, digit_bits, kept);
    } else {
      distribute_by_digit(
          to, length, [from](int64_t i) { return from[i]; }, digit, digit_bits, kept);
    }
  }
  if constexpr (sizeof(Key) > sizeof(uint32_t)) {
    if (bits < spread.bits) settle_near_ties(order, keys, length);
  }
}

template <class Key>
void order_all_keys(const SortKeyKernels<Key>& vector, int64_t* order, const Key* keys,
                    int64_t length) {
  constexpr int64_t kMostCounted = kMostCountedKeys * sizeof(int32_t) / sizeof(Key);
  if (length <= kMostCounted) return vector.order_by_counting(order, keys, length);
  order_by_radix(vector, order, keys, length);
}

/// Sorts only the keys up to a limit: the least key of the group that comes `count`-th. At least
/// `count` keys are that low, and as a rule few more.
template <class Key>
[[gnu::noinline]] void order_lowest_keys(const SortKeyKernels<Key>& vector, int64_t* order,
                                         const Key* keys, int64_t length, int64_t count,
                                         int64_t groups) {
  const Scratch<Key> least(groups);
  vector.least_of_groups(least.data(), groups, keys, length);
  order_all_keys(vector, order, least.data(), groups);
  const int64_t found = vector.find_up_to(order, keys, length, least[order[count - 1]]);

  const Scratch<Key> candidates(found);
  const Scratch<int64_t> among(found);
  for (int64_t i = 0; i < found; ++i) candidates[i] = keys[order[i]];
  order_all_keys(vector, among.data(), candidates.data(), found);
  for (int64_t i = 0; i < count; ++i) among[i] = order[among[i]];
  std::copy_n(among.data(), count, order);
}

}  // namespace

template <class Key>
void order_keys(const SortKeyKernels<Key>& vector, int64_t* order, const Key* keys, int64_t length,
                int64_t count) {
  const int64_t groups = ceil_div(count + count / 2, 32) * 32;
  if (length < 3 * groups) return order_all_keys(vector, order, keys, length);
  order_lowest_keys(vector, order, keys, length, count, groups);
}

template void order_keys(const SortKeyKernels<int32_t>&, int64_t*, const int32_t*, int64_t,
                         int64_t);
template void order_keys(const SortKeyKernels<int64_t>&, int64_t*, const int64_t*, int64_t,
                         int64_t);

}  // namespace tapegrad::kernels
