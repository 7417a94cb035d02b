#include "ops/src/graphs/kernels/stretches.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {

Stretches::Stretches(const EdgeOrder& order, std::byte* sums, int64_t row_bytes)
    : order_(order),
      starts_(elements<int32_t>(order.starts)),
      slots_(order.starts.numel() - 1),
      row_bytes_(row_bytes),
      sums_(sums),
      piece_sums_(order.hubs.empty()
                      ? 0
                      : (order.hubs.back().first_piece + order.hubs.back().pieces) * row_bytes) {}

int64_t Stretches::first_slot_from(int64_t cost, int64_t low, int64_t high) const {
  const auto is_before = [&](const int32_t& start) { return cost_before(&start - starts_) < cost; };
  return std::partition_point(starts_ + low, starts_ + high, is_before) - starts_;
}

void Stretches::for_each(int64_t low, int64_t high, FunctionRef<void(const Stretch&)> visit) const {
  // A kernel may sweep a stretch several times, and should find its rows still in the cache.
  constexpr int64_t kStretchBytes = 256 << 10;
  const int64_t most = std::max<int64_t>(kStretchBytes / row_bytes_, 1);
  const auto* nodes = elements_or_null<int32_t>(order_.nodes);
  int64_t slot = first_slot_from(low, 0, slots_);
  const int64_t last = first_slot_from(high, slot, slots_);
  const auto visit_slots_before = [&](int64_t end) {
    while (slot < end) {
      const int64_t count =
          first_slot_from(cost_before(slot) + most, slot, std::min(end, slot + most)) - slot;
      visit(nodes != nullptr
                ? Stretch{starts_ + slot, count, nodes + slot, 0, sums_}
                : Stretch{starts_ + slot, count, nullptr, slot, sums_ + slot * row_bytes_});
      slot += count;
    }
  };

  // The range may start within the hub of the slot before.
  for (auto hub = std::ranges::lower_bound(order_.hubs, slot - 1, {}, &EdgeOrder::Hub::slot);
       hub != order_.hubs.end() && hub->slot < last; ++hub) {
    visit_slots_before(hub->slot);
    slot = hub->slot + 1;
    const auto first_piece_from = [&](int64_t cost) {
      return std::clamp<int64_t>(ceil_div(cost - cost_before(hub->slot), EdgeOrder::kPiece), 0,
                                 hub->pieces);
    };
    const auto start_of = [&](int64_t piece) {
      return static_cast<int32_t>(
          std::min<int64_t>(starts_[hub->slot] + piece * EdgeOrder::kPiece, starts_[slot]));
    };
    for (int64_t piece = first_piece_from(low); piece < first_piece_from(high); ++piece) {
      const int32_t starts[] = {start_of(piece), start_of(piece + 1)};
      visit({starts, 1, nullptr, order_.node_in(hub->slot),
             &piece_sums_[(hub->first_piece + piece) * row_bytes_]});
    }
  }
  visit_slots_before(last);
}

void Stretches::merge_pieces(const Fold& fold) const {
  const double each = 20 + 0.1 * static_cast<double>(row_bytes_);
  split_work(std::ssize(order_.hubs), each, [&](int64_t first, int64_t last) {
    for (const EdgeOrder::Hub& hub : std::span(order_.hubs).subspan(first, last - first)) {
      std::byte* pieces = &piece_sums_[hub.first_piece * row_bytes_];
      fold.merge(pieces, hub.pieces, 1);
      std::memcpy(sums_ + order_.node_in(hub.slot) * row_bytes_, pieces, row_bytes_);
    }
  });
}

}  // namespace tapegrad::kernels
