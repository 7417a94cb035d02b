#include "grad_ops/src/derivatives/sparse/colouring.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace tapegrad {

Grouped::Grouped(FunctionRef<int64_t(int64_t)> key_at, std::span<const int64_t> chosen,
                 int64_t count)
    : starts_(static_cast<size_t>(count) + 2), positions_(chosen.size()) {
  for (const int64_t position : chosen) ++starts_[key_at(position) + 2];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  for (const int64_t position : chosen) positions_[starts_[key_at(position) + 1]++] = position;
}

Colouring colour_lines(const MatrixEntries& entries, std::span<const int64_t> chosen) {
  const Grouped by_seeded([&](int64_t at) { return entries.seeded[at]; }, chosen,
                          entries.seeded_lines);
  const Grouped by_crossing([&](int64_t at) { return entries.crossing[at]; }, chosen,
                            entries.crossing_lines);
  Colouring result{
      PoolVector<int64_t>(static_cast<size_t>(entries.seeded_lines), Colouring::kNone)};
  // For each colour, the last line that could not have it.
  PoolVector<int64_t> refused;
  for (int64_t line = 0; line < entries.seeded_lines; ++line) {
    if (by_seeded.of(line).empty()) continue;
    int64_t left = std::ssize(refused);
    for (const int64_t own : by_seeded.of(line)) {
      // In a dense block, the first crossing line settles it.
      if (left == 0) break;
      for (const int64_t other : by_crossing.of(entries.crossing[own])) {
        const int64_t colour = result.colours[entries.seeded[other]];
        if (colour != Colouring::kNone && std::exchange(refused[colour], line) != line) --left;
      }
    }
    const auto free = std::ranges::find_if(refused, [&](int64_t by) { return by != line; });
    result.colours[line] = free - refused.begin();
    if (free == refused.end()) refused.push_back(line);
  }
  result.count = std::ssize(refused);
  return result;
}

int64_t longest_forward_row(std::span<const int64_t> row_lengths, int64_t longest_column) {
  const int64_t longest = row_lengths.empty() ? 0 : std::ranges::max(row_lengths);
  PoolVector<int64_t> rows_of_length(static_cast<size_t>(longest) + 1);
  for (const int64_t length : row_lengths) ++rows_of_length[length];
  // Each mode needs at least as many colours as its longest crossing line has entries.
  int64_t best = longest;
  int64_t fewest = longest;
  int64_t longer = 0;
  for (int64_t limit = longest - 1; limit >= 0; --limit) {
    longer += rows_of_length[limit + 1];
    const int64_t colours = limit + std::min(longer, longest_column);
    if (colours >= fewest) continue;
    best = limit;
    fewest = colours;
  }
  return best;
}

}  // namespace tapegrad
