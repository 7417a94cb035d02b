#pragma once

#include "ops/src/graphs/edge_order.h"
#include "ops/src/graphs/kernels/fold.h"
#include "ops/src/graphs/kernels/row_loops.h"
#include "tensor/src/loops/function_ref.h"

namespace tapegrad::kernels {

/// Shares an order out among threads. A slot costs its edges and one more, and belongs to the range
/// of costs in which it starts; so does each piece of a hub.
class Stretches {
 public:
  /// `sums` has a row for each node.
  Stretches(const EdgeOrder& order, std::byte* sums, int64_t row_bytes);

  int64_t total_cost() const { return cost_before(slots_); }
  void for_each(int64_t low, int64_t high, FunctionRef<void(const Stretch&)> visit) const;

  /// Fills the hubs' rows, once every stretch is done.
  void merge_pieces(const Fold& fold) const;

 private:
  int64_t cost_before(int64_t slot) const { return starts_[slot] + slot; }
  /// The first slot from `low` that starts at this cost or later; `high` if none before it does.
  int64_t first_slot_from(int64_t cost, int64_t low, int64_t high) const;

  const EdgeOrder& order_;
  const int32_t* starts_;
  int64_t slots_;
  int64_t row_bytes_;
  std::byte* sums_;
  Scratch<std::byte> piece_sums_;
};

}  // namespace tapegrad::kernels
