#include "ops/src/sorting/kernels/groups.h"

#include <algorithm>

#include "ops/src/common/float_arrays.h"
#include "ops/src/reductions/kernels/reduce.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

Groups allocate_groups(int64_t groups, int64_t items, bool in_full) {
  const Tensor firsts = allocate({groups}, DType::Int64);
  if (!in_full) return {firsts, {}, {}};
  return {firsts, allocate({items}, DType::Int64), allocate({groups}, DType::Int64)};
}

/// Each number has the bin of its distance from `least`.
template <class T>
Groups tally_numbers(const Tensor& x, int64_t least, int64_t bins, bool in_full) {
  const T* const numbers = elements<T>(x);
  const int64_t items = x.numel();
  const auto bin_of = [=](int64_t i) { return load_element(numbers + i) - least; };
  PoolVector<int64_t> table(static_cast<size_t>(bins), -1);
  int64_t* const first = table.data();
  int64_t groups = 0;
  // Few classes are as a rule all met early on.
  for (int64_t i = 0; i < items && groups < bins; ++i) {
    int64_t& seen = first[bin_of(i)];
    const int64_t is_new = seen < 0 ? 1 : 0;
    seen += (i + 1) * is_new;
    groups += is_new;
  }
  Groups out = allocate_groups(groups, items, in_full);
  auto* const firsts = elements<int64_t>(out.firsts);
  for (int64_t bin = 0, group = 0; group < groups; ++bin) {
    firsts[group] = first[bin];
    group += std::exchange(first[bin], group) >= 0 ? 1 : 0;
  }
  if (!in_full) return out;
  auto* const inverse = elements<int64_t>(out.inverse);
  auto* const counts = elements<int64_t>(out.counts);
  split_work(items, 0.5, [=](int64_t i, int64_t last) {
    for (; i < last; ++i) inverse[i] = first[bin_of(i)];
  });
  std::fill_n(counts, groups, 0);
  for (int64_t i = 0; i < items; ++i) ++counts[inverse[i]];
  return out;
}

}  // namespace

Groups groups_in_order(const Tensor& order, const Tensor& differs, bool in_full) {
  const int64_t items = order.numel();
  if (items == 0) return allocate_groups(0, 0, in_full);
  const auto* const position = elements<int64_t>(order);
  const auto* const is_last = elements<uint8_t>(differs);
  const Scratch<int64_t> boundaries(items + 1);
  int64_t* const starts = boundaries.data();
  int64_t groups = 1;
  starts[0] = 0;
  for (int64_t i = 1; i < items; ++i) {
    starts[groups] = i;
    groups += is_last[i - 1];
  }
  starts[groups] = items;

  Groups out = allocate_groups(groups, items, in_full);
  auto* const firsts = elements<int64_t>(out.firsts);
  auto* const inverse = elements_or_null<int64_t>(out.inverse);
  auto* const counts = elements_or_null<int64_t>(out.counts);
  split_work(groups, 1, [=](int64_t group, int64_t last) {
    for (; group < last; ++group) {
      firsts[group] = position[starts[group]];
      if (in_full) counts[group] = starts[group + 1] - starts[group];
    }
  });
  split_work(in_full ? items : 0, 2, [=](int64_t i, int64_t last) {
    int64_t group = std::upper_bound(starts, starts + groups, i) - starts - 1;
    inverse[position[i]] = group;
    for (++i; i < last; ++i) inverse[position[i]] = group += is_last[i - 1];
  });
  return out;
}

std::optional<Groups> try_tally(const Tensor& x, bool in_full) {
  if (is_differentiable(x.dtype()) || x.numel() < 256) return std::nullopt;
  const Tensor numbers = as_contiguous(x);
  const auto extreme = [&](ReduceOp how) {
    const Tensor out = allocate({}, x.dtype());
    reduce_axes(out, numbers, AxisSet(0, x.shape()), how);
    return out.item<int64_t>();
  };
  const int64_t least = extreme(ReduceOp::Min);
  const uint64_t range =
      static_cast<uint64_t>(extreme(ReduceOp::Max)) - static_cast<uint64_t>(least);
  if (range > static_cast<uint64_t>(x.numel())) return std::nullopt;
  return visit_dtype(x.dtype(), [&]<class T>() -> std::optional<Groups> {
    if constexpr (std::is_integral_v<T>) {
      return tally_numbers<T>(numbers, least, static_cast<int64_t>(range) + 1, in_full);
    } else {
      return std::nullopt;
    }
  });
}

}  // namespace tapegrad::kernels
