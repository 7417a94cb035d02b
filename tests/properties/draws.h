#pragma once

#include <string>
#include <vector>

#include "tests/support/array.h"

// Random operands for the property tests.
namespace test {

using Subscript = std::vector<tg::Index>;

template <class T>
T one_of(Random& random, const std::vector<T>& choices) {
  return choices[random.between(0, static_cast<int64_t>(choices.size()) - 1)];
}

/// Sizes from 1 to 4, and now and then 0.
Shape random_shape(Random& random, int64_t min_rank, int64_t max_rank);

/// A shape that broadcasts to `shape`, with the same rank if asked.
Shape random_shrunk(Random& random, const Shape& shape, bool same_rank = false);

/// Whole numbers in [low, high], in a random layout.
Tensor random_tensor(Random& random, const Shape& shape, DType dtype, int64_t low, int64_t high);

/// Int32 or Int64 indices into an axis of this size. All are valid unless the size is 0.
Tensor random_index(Random& random, const Shape& shape, int64_t size);

struct SubscriptOptions {
  /// Uses arrays, masks and bools.
  bool arrays = true;
  /// How often an item is wrong on purpose.
  double fault_rate = 0;
};
Subscript random_subscript(Random& random, const Shape& x, SubscriptOptions options);

/// Whether it has only integers, slices, new axes and an ellipsis.
bool is_basic(const Subscript& items);

std::string describe(const Subscript& items);

}  // namespace test
