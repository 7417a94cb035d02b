#include "ops/src/graphs/edge_order.h"

#include <algorithm>
#include <numeric>

#include "tensor/src/core/raw.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {
namespace {

PoolVector<EdgeOrder::Hub> hubs_in(const Tensor& starts) {
  PoolVector<EdgeOrder::Hub> hubs;
  const auto* start = elements<int32_t>(starts);
  for (int64_t slot = 0, slots = starts.numel() - 1, pieces = 0; slot < slots; ++slot) {
    const int64_t degree = start[slot + 1] - start[slot];
    if (degree <= EdgeOrder::kPiece) continue;
    hubs.push_back({slot, pieces, ceil_div(degree, EdgeOrder::kPiece)});
    pieces += hubs.back().pieces;
  }
  return hubs;
}

/// A counting sort in which threads take parts of the list. The result is the same for any parts.
class EdgeSorter {
 public:
  EdgeSorter(const Tensor& ids, int64_t nodes)
      : ids_(elements<int32_t>(ids)),
        count_(ids.numel()),
        nodes_(nodes),
        parts_(
            std::clamp<int64_t>(count_ / std::max(nodes, kSmallestPart), 1, available_threads())),
        tallies_(parts_ * nodes) {}

  void sort(int32_t* starts, int32_t* nodes, int32_t* edges) const {
    for_each_part([ids = ids_, size = nodes_](int32_t* tally, int64_t first, int64_t last) {
      std::fill_n(tally, size, 0);
      for (int64_t k = first; k < last; ++k) ++tally[ids[k]];
    });
    int32_t placed = 0;
    for (int64_t first = 0; first < nodes_; first += kWindow) {
      const int64_t last = std::min(first + kWindow, nodes_);
      assign_slots(first, last, nodes);
      for (int64_t slot = first; slot < last; ++slot) {
        starts[slot] = placed;
        for (int64_t part = 0; part < parts_; ++part) {
          placed += std::exchange(tallies_[part * nodes_ + nodes[slot]], placed);
        }
      }
    }
    starts[nodes_] = placed;
    for_each_part([ids = ids_, edges](int32_t* next, int64_t first, int64_t last) {
      for (int64_t k = first; k < last; ++k) edges[next[ids[k]]++] = static_cast<int32_t>(k);
    });
  }

 private:
  static constexpr int64_t kSmallestPart = 8192;
  /// Nodes change places only within so many, whose rows stay in the cache together.
  static constexpr int64_t kWindow = 512;
  /// Beside a longer loop, a missed prediction costs little.
  static constexpr int32_t kDegreesToldApart = 64;

  template <class Visit>
  void for_each_part(const Visit& visit) const {
    split_work(parts_, kSerialNanoseconds, [&](int64_t first, int64_t last) {
      for (int64_t part = first; part < last; ++part) {
        visit(&tallies_[part * nodes_], count_ * part / parts_, count_ * (part + 1) / parts_);
      }
    });
  }

  void assign_slots(int64_t first, int64_t last, int32_t* nodes) const {
    int32_t degrees[kWindow] = {};
    for (int64_t part = 0; part < parts_; ++part) {
      for (int64_t i = 0; i < last - first; ++i) degrees[i] += tallies_[part * nodes_ + first + i];
    }
    int32_t next[kDegreesToldApart] = {};
    for (int64_t i = 0; i < last - first; ++i) {
      degrees[i] = std::min(degrees[i], kDegreesToldApart - 1);
      ++next[degrees[i]];
    }
    std::exclusive_scan(next, std::end(next), next, 0);
    for (int64_t i = 0; i < last - first; ++i) {
      nodes[first + next[degrees[i]]++] = static_cast<int32_t>(first + i);
    }
  }

  const int32_t* ids_;
  int64_t count_;
  int64_t nodes_;
  int64_t parts_;
  /// For each part and node, its count of edges, and later the place of its next edge.
  Scratch<int32_t> tallies_;
};

}  // namespace

EdgeOrder EdgeOrder::as_given(Tensor starts) {
  PoolVector<Hub> hubs = hubs_in(starts);
  return {std::move(starts), {}, {}, std::move(hubs)};
}

EdgeOrder EdgeOrder::by_sorting(const Tensor& ids, int64_t nodes) {
  EdgeOrder order{allocate({nodes + 1}, DType::Int32),
                  allocate({nodes}, DType::Int32),
                  allocate(ids.shape(), DType::Int32),
                  {}};
  EdgeSorter(ids, nodes)
      .sort(elements<int32_t>(order.starts), elements<int32_t>(order.nodes),
            elements<int32_t>(order.edges));
  order.hubs = hubs_in(order.starts);
  return order;
}

int64_t EdgeOrder::node_in(int64_t slot) const {
  return nodes.defined() ? elements<int32_t>(nodes)[slot] : slot;
}

Tensor EdgeOrder::ids() const {
  // Most nodes have few edges. Writing more than that, for the next to overwrite, saves a branch.
  constexpr int64_t kRun = 16;
  const auto* start = elements<int32_t>(starts);
  const auto* node = elements_or_null<int32_t>(nodes);
  const int64_t slots = starts.numel() - 1;
  const Tensor padded = allocate({start[slots] + kRun}, DType::Int32);
  auto* id = elements<int32_t>(padded);
  for (int32_t slot = 0; slot < slots; ++slot) {
    const int32_t own = node != nullptr ? node[slot] : slot;
    for (int64_t place = start[slot], end = start[slot + 1]; place < end; place += kRun) {
      std::fill_n(id + place, kRun, own);
    }
  }
  return alias(padded, contiguous_layout({start[slots]}));
}

Tensor EdgeOrder::degrees() const {
  Tensor counts = allocate({starts.numel() - 1}, DType::Int32);
  const auto* start = elements<int32_t>(starts);
  const auto* node = elements_or_null<int32_t>(nodes);
  auto* degree = elements<int32_t>(counts);
  for (int64_t slot = 0, slots = counts.numel(); slot < slots; ++slot) {
    degree[node != nullptr ? node[slot] : slot] = start[slot + 1] - start[slot];
  }
  return counts;
}

}  // namespace tapegrad
