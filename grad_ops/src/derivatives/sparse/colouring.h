#pragma once

#include <cstdint>
#include <span>

#include "tensor/src/loops/function_ref.h"
#include "tensor/src/memory/allocator.h"

namespace tapegrad {

/// The entries of a sparse matrix as pairs of lines: a *seeded* one, which is a column in forward
/// mode and a row in reverse, and the one that crosses it there.
struct MatrixEntries {
  std::span<const int64_t> seeded, crossing;
  int64_t seeded_lines, crossing_lines;
};

/// The positions in a list of keys, grouped by key and otherwise in order.
class Grouped {
 public:
  /// The keys are below `count`. Only the positions in `chosen` are listed.
  Grouped(FunctionRef<int64_t(int64_t)> key_at, std::span<const int64_t> chosen, int64_t count);

  /// Those with the keys from `first` to before `last`.
  std::span<const int64_t> of(int64_t first, int64_t last) const {
    return {positions_.data() + starts_[first], positions_.data() + starts_[last]};
  }
  std::span<const int64_t> of(int64_t key) const { return of(key, key + 1); }

 private:
  PoolVector<int64_t> starts_, positions_;
};

struct Colouring {
  static constexpr int64_t kNone = -1;

  /// For each seeded line.
  PoolVector<int64_t> colours;
  int64_t count = 0;
};

/// Gives each seeded line that has a `chosen` entry the lowest colour that no line has with which
/// it shares a crossing one. A product with the sum of one colour's lines then shows each entry
/// alone.
Colouring colour_lines(const MatrixEntries& entries, std::span<const int64_t> chosen);

/// How many entries a row may have and still be found in forward mode. A few long rows would each
/// need a colour for every entry, and cost less in reverse. Zero if all rows do.
int64_t longest_forward_row(std::span<const int64_t> row_lengths, int64_t longest_column);

}  // namespace tapegrad
