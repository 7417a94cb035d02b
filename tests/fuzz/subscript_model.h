#pragma once

// NumPy's rules for subscripts, on plain vectors.

#include <tapegrad/tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace fuzz {

using Sizes = std::vector<int64_t>;

/// An array of integers in row-major order.
struct Grid {
  Sizes shape;
  std::vector<int64_t> items;
};

int64_t count_of(const Sizes& shape);

/// Nothing if `grid` does not broadcast to `shape`.
std::optional<Grid> broadcast(const Grid& grid, const Sizes& shape);

struct Selection {
  enum class Outcome { View, Copy, Refused, Unspecified };

  Outcome outcome = Outcome::Refused;
  /// The items that the subscript reads.
  Grid picked = {};
};

Selection select(const Grid& grid, const std::vector<tapegrad::Index>& subscript);

}  // namespace fuzz
