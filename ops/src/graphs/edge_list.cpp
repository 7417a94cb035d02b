#include "ops/src/graphs/edge_list.h"

#include <algorithm>
#include <numeric>

#include "tensor/src/core/raw.h"
#include "tensor/src/indexing/selection.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {
namespace {

Tensor new_ids(int64_t count) { return allocate({count}, DType::Int32); }

/// `table[ids]`.
Tensor looked_up(const Tensor& table, const Tensor& ids) {
  Tensor out = new_ids(ids.numel());
  const auto* entry = elements<int32_t>(table);
  const auto* id = elements<int32_t>(ids);
  auto* found = elements<int32_t>(out);
  split_work(ids.numel(), 0.4, [=](int64_t first, int64_t last) {
    for (int64_t k = first; k < last; ++k) found[k] = entry[id[k]];
  });
  return out;
}

bool never_falls(const Tensor& ids) {
  // A block at a time, which is vectorised and still stops early.
  constexpr int64_t kBlock = 1024;
  const auto* id = elements<int32_t>(ids);
  int32_t falls = 0;
  for (int64_t first = 1, count = ids.numel(); first < count && falls == 0; first += kBlock) {
    const int64_t last = std::min(first + kBlock, count);
    for (int64_t k = first; k < last; ++k) falls += id[k] < id[k - 1] ? 1 : 0;
  }
  return falls == 0;
}

/// A gradient that touches this share of a tensor's rows is made dense anyway.
constexpr int64_t kRowsForEachUsedRow = 4;

/// The distinct ids, and each id's place among them. Undefined if they are too many to be of use.
Distinct few_distinct(const EdgeList::End& end) {
  if (end.nodes > kRowsForEachUsedRow * end.ids.numel()) {
    const Distinct found = find_distinct(kernels::copy_of(end.ids, DType::Int64));
    return {found.values, kernels::copy_of(found.slots, DType::Int32)};
  }
  // With no more nodes than this, a mark for each costs less than hashing.
  const Tensor marks = kernels::filled({end.nodes}, 0, DType::Int32);
  auto* mark = elements<int32_t>(marks);
  const auto* ids = elements<int32_t>(end.ids);
  std::for_each(ids, ids + end.ids.numel(), [=](int32_t id) { mark[id] = 1; });
  const int64_t used = std::accumulate(mark, mark + end.nodes, int32_t{0});
  if (kRowsForEachUsedRow * used >= end.nodes) return {};
  const Tensor rows = new_ids(used);
  auto* row = elements<int32_t>(rows);
  for (int32_t node = 0, slot = 0; slot < used; ++node) {
    row[slot] = node;
    slot += std::exchange(mark[node], slot);
  }
  return {rows, looked_up(marks, end.ids)};
}

}  // namespace

EdgeList::End grouped_if_sorted(EdgeList::End end) {
  if (!never_falls(end.ids)) return end;
  end.starts = kernels::filled({end.nodes + 1}, 0, DType::Int32);
  const auto* ids = elements<int32_t>(end.ids);
  auto* starts = elements<int32_t>(end.starts);
  for (int64_t k = 0, count = end.ids.numel(); k < count; ++k) {
    starts[ids[k] + 1] = static_cast<int32_t>(k + 1);
  }
  std::partial_sum(starts, starts + end.nodes + 1, starts, std::ranges::max);
  return end;
}

Edges EdgeList::make(End sources, End destinations) {
  return std::allocate_shared<EdgeList>(PoolAllocator<EdgeList>(), std::move(sources),
                                        std::move(destinations));
}

const Tensor& EdgeList::ids(Per per) const {
  if (per == Per::Edge) {
    return edge_numbers_.get([&] {
      Tensor numbers = new_ids(size_);
      std::iota(elements<int32_t>(numbers), elements<int32_t>(numbers) + size_, 0);
      return numbers;
    });
  }
  const Tensor& given = side(per).end.ids;
  if (given.defined() || !is_grouped(per)) return given;
  return side(per).own_ids.get([&] { return order(per).ids(); });
}

const EdgeOrder& EdgeList::order(Per end) const {
  const End& given = side(end).end;
  return side(end).order.get([&] {
    return is_grouped(end) ? EdgeOrder::as_given(given.starts)
                           : EdgeOrder::by_sorting(given.ids, given.nodes);
  });
}

const Tensor& EdgeList::ids_in_order(Per end, Per per) const {
  if (is_grouped(end)) return ids(per);
  const EdgeOrder& sorted = order(end);
  if (per == Per::Edge) return sorted.edges;
  if (per == end) return side(end).own_ids.get([&] { return sorted.ids(); });
  return side(end).other_ids.get(
      [&] { return ids(per).defined() ? looked_up(ids(per), sorted.edges) : Tensor(); });
}

const Tensor& EdgeList::degrees(Per end) const {
  return side(end).degrees.get([&] {
    if (has_order(end) || is_grouped(end)) return order(end).degrees();
    Tensor counts = kernels::filled({rows(end)}, 0, DType::Int32);
    const auto* id = elements<int32_t>(ids(end));
    std::for_each(id, id + size_,
                  [degree = elements<int32_t>(counts)](int32_t node) { ++degree[node]; });
    return counts;
  });
}

const UsedSources& EdgeList::used_sources() const {
  return used_sources_.get([&]() -> UsedSources {
    const Distinct used = few_distinct(side(Per::Source).end);
    if (!used.values.defined()) return {};
    return {used.values, make({used.slots, used.values.numel()}, side(Per::Destination).end)};
  });
}

}  // namespace tapegrad
