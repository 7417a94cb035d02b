#pragma once

#include <tapegrad/dtype.h>

#include <cstddef>
#include <cstdint>

// A key is a signed integer that orders as its element does, so one sort serves all real dtypes.
// Elements of 8 bytes have Int64 keys, and the rest Int32.
namespace tapegrad::kernels {

/// The most keys that `order_by_counting` takes.
inline constexpr int64_t kMostCountedKeys = 256;

/// How many keys `split` may write past the end of each list.
inline constexpr int64_t kSpareKeys = 16;

struct KeysAround {
  int64_t below;
  int64_t above;
};

template <class Key>
struct KeyBounds {
  Key least;
  Key most;
  /// The bits that not all keys share.
  Key differing;
};

/// The single-threaded vector kernels behind sorting.
template <class Key>
struct SortKeyKernels {
  /// Reverses the order if `descending`.
  void (*make)(Key* keys, const std::byte* elements, DType dtype, int64_t count, bool descending);
  KeyBounds<Key> (*bounds)(const Key* keys, int64_t count);
  /// `least[g]` becomes the least of the keys whose position is g modulo `groups`.
  void (*least_of_groups)(Key* least, int64_t groups, const Key* keys, int64_t count);
  /// Lists the positions of the keys up to `limit`, and returns how many. Needs room for `count`.
  int64_t (*find_up_to)(int64_t* positions, const Key* keys, int64_t count, Key limit);
  /// The positions in a stable sort, found by counting the keys below each one.
  void (*order_by_counting)(int64_t* order, const Key* keys, int64_t count);
  /// Lists the keys below `pivot` in `low`, which may be `keys`, and those above it in `high`.
  KeysAround (*split)(Key* low, Key* high, const Key* keys, int64_t count, Key pivot);
  /// The position of the key that equals `sought` after `skipped` others have. There must be one.
  int64_t (*find_equal)(const Key* keys, int64_t count, Key sought, int64_t skipped);

  /// The key of every NaN of a floating dtype.
  Key of_nan(DType dtype, bool descending) const {
    // All bits set make a NaN of any such dtype.
    const int64_t nan = -1;
    Key key = 0;
    make(&key, reinterpret_cast<const std::byte*>(&nan), dtype, 1, descending);
    return key;
  }
};

template <class Key>
SortKeyKernels<Key> best_sort_key_kernels();

}  // namespace tapegrad::kernels
