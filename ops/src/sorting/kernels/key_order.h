#pragma once

#include <cstdint>

#include "ops/src/sorting/kernels/sort_keys.h"

namespace tapegrad::kernels {

/// A position must fit in half a word.
inline constexpr int64_t kMostSortKeys = INT32_MAX;

/// Starts `order`, which has room for `length`, with the first `count` positions in a stable sort
/// of the keys. A long row is divided among threads.
template <class Key>
void order_keys(const SortKeyKernels<Key>& vector, int64_t* order, const Key* keys, int64_t length,
                int64_t count);

}  // namespace tapegrad::kernels
