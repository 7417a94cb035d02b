#include "ops/src/sorting/kernels/middle.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "ops/src/common/float_arrays.h"
#include "ops/src/sorting/kernels/sort_keys.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// Finds the middle of one row of keys after another.
template <class Key>
class MiddleFinder {
 public:
  MiddleFinder(const SortKeyKernels<Key>& vector, DType dtype, int64_t length)
      : vector_(vector),
        length_(length),
        has_nans_(is_floating(dtype)),
        nan_(has_nans_ ? vector.of_nan(dtype, false) : 0),
        room_(2 * (length + kSpareKeys)) {}

  /// The two are the same if the length is odd.
  std::array<int64_t, 2> operator()(const Key* keys) const {
    if (length_ <= kMostSorted) {
      int64_t order[kMostSorted];
      vector_.order_by_counting(order, keys, length_);
      const int64_t last = order[length_ - 1];
      if (has_nans_ && keys[last] == nan_) return {last, last};
      return {order[(length_ - 1) / 2], order[length_ / 2]};
    }
    if (has_nans_ && vector_.bounds(keys, length_).most == nan_) {
      const int64_t first = vector_.find_equal(keys, length_, nan_, 0);
      return {first, first};
    }
    return select(keys);
  }

 private:
  static constexpr int64_t kMostSorted = 48;

  /// Quickselect. Keys that equal a pivot go neither way, so all of a kind stay together.
  std::array<int64_t, 2> select(const Key* keys) const {
    Key* low = room_.data();
    Key* high = low + length_ + kSpareKeys;
    const Key* left = keys;
    int64_t count = length_;
    int64_t rank = (length_ - 1) / 2;
    // The least of the keys that were set aside as too high.
    Key ceiling = std::numeric_limits<Key>::max();
    for (auto guesses = 2 * static_cast<int>(std::bit_width(static_cast<uint64_t>(length_)));;
         --guesses) {
      const Key pivot =
          guesses > 0 ? guess_pivot(left, count) : exact_pivot(high, left, count, rank);
      const auto [below, above] = vector_.split(low, high, left, count, pivot);
      if (rank < below) {
        count = below;
        ceiling = pivot;
      } else if (rank >= count - above) {
        rank -= count - above;
        count = above;
        std::swap(low, high);
      } else {
        const int64_t first = vector_.find_equal(keys, length_, pivot, rank - below);
        if (length_ % 2 == 1) return {first, first};
        if (rank + 1 < count - above) {
          return {first, vector_.find_equal(keys, length_, pivot, rank + 1 - below)};
        }
        const Key next = above > 0 ? vector_.bounds(high, above).least : ceiling;
        return {first, vector_.find_equal(keys, length_, next, 0)};
      }
      left = low;
    }
  }

  static Key guess_pivot(const Key* keys, int64_t count) {
    const Key a = keys[count / 5];
    const Key b = keys[count / 2];
    return std::clamp(keys[count - 1 - count / 7], std::min(a, b), std::max(a, b));
  }

  /// For keys that defeat the guesses.
  static Key exact_pivot(Key* spare, const Key* keys, int64_t count, int64_t rank) {
    std::copy_n(keys, count, spare);
    std::nth_element(spare, spare + rank, spare + count);
    return spare[rank];
  }

  SortKeyKernels<Key> vector_;
  int64_t length_;
  bool has_nans_;
  Key nan_;
  Scratch<Key> room_;
};

template <class Key>
void find_middles(const Tensor& positions, const Tensor& rows) {
  const DType dtype = rows.dtype();
  const int64_t length = rows.size(2);
  const int64_t picks = positions.size(1);
  const int64_t inner = positions.size(2);
  const std::byte* const from = bytes_of(rows);
  auto* const out = elements<int64_t>(positions);
  split_work(
      rows.numel() / length, 10 + static_cast<double>(length), [=](int64_t top, int64_t last) {
        const SortKeyKernels<Key> vector = best_sort_key_kernels<Key>();
        const MiddleFinder<Key> find(vector, dtype, length);
        // Short rows get their keys a band at a time.
        const int64_t band = std::clamp<int64_t>(512 / length, 1, last - top);
        const Scratch<Key> keys(band * length);
        for (int64_t slab = top / inner, column = top % inner; top < last; top += band) {
          const int64_t count = std::min(band, last - top) * length;
          vector.make(keys.data(), from + top * length * element_size(dtype), dtype, count, false);
          for (int64_t at = 0; at < count; at += length) {
            const auto [first, second] = find(&keys[at]);
            int64_t* const to = out + slab * picks * inner + column;
            to[0] = first;
            to[(picks - 1) * inner] = second;
            if (++column == inner) column = 0, ++slab;
          }
        }
      });
}

}  // namespace

Tensor middle_positions(const Tensor& x) {
  Tensor positions = allocate({x.size(0), 2 - x.size(1) % 2, x.size(2)}, DType::Int64);
  const Tensor rows = as_contiguous(alias(x, permuted(layout_of(x), {0, 2, 1})));
  const bool is_wide = element_size(x.dtype()) == sizeof(int64_t);
  (is_wide ? find_middles<int64_t> : find_middles<int32_t>)(positions, rows);
  return positions;
}

}  // namespace tapegrad::kernels
