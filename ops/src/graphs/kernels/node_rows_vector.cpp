#include <limits>

#include "ops/src/graphs/kernels/row_loops.h"
#include "tensor/src/loops/simd.h"
#include "tensor/src/memory/allocator.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/graphs/kernels/node_rows_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/graphs/kernels/row_loops-inl.h"
#include "tensor/src/loops/copy_bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

void gather_rows(WalkedRows from, int64_t first, int64_t count, int64_t last_place, int64_t bytes,
                 std::byte* to) {
  // Only the head of a row: the hardware follows from there.
  const int64_t head = HWY_MIN(bytes, int64_t{8 * kCacheLine}) - 1;
  visit_row_copy(bytes, [=](auto copy_row) HWY_ATTR {
    for (int64_t k = 0; k < count; ++k) {
      const std::byte* later = from.at(HWY_MIN(first + k + kEdgesAhead, last_place));
      __builtin_prefetch(later + head);
      for (int64_t at = 0; at < head; at += kCacheLine) __builtin_prefetch(later + at);
      copy_row(to + k * bytes, from.at(first + k));
    }
  });
}

/// The last of the vectors starts at element `last`.
template <class Stored, int64_t kWidth, int kVectors>
HWY_INLINE void fetch_vectors(const std::byte* row, int64_t last) {
  constexpr size_t kBytes = (kVectors > 1 ? kVectors - 1 : 1) * kWidth * sizeof(Stored);
  TAPEGRAD_UNROLL for (size_t at = 0; at < kBytes; at += kCacheLine) __builtin_prefetch(row + at);
  if (kVectors > 1) __builtin_prefetch(reinterpret_cast<const Stored*>(row) + last + kWidth - 1);
}

template <NodeRows::Kind kKind, class Stored, class D, int kVectors>
void reduce_node_rows(const NodeRows& given, Stretch stretch, const RowOffsets* vectors) {
  using enum NodeRows::Kind;
  using T = hn::TFromD<D>;
  constexpr int64_t kWidth = hn::MaxLanes(D());
  constexpr int64_t kSlotsAhead = 8;
  const D d;
  NodeRows p = given;
  // Offsets that are constants leave the registers to the others.
  p.values.data += vectors[0].first;
  if (kKind == WeightedSum) p.factors.data += vectors[0].second;
  const int64_t last = (vectors[kVectors - 1].first - vectors[0].first) / int64_t{sizeof(Stored)};
  const auto element_of = [last](int v) {
    return v == 0 ? 0 : v == kVectors - 1 ? last : v * kWidth;
  };
  if (kKind == TiedSum) {
    p.factors.data += vectors[0].result;
    p.extremes.data += vectors[0].result;
  }
  // The smallest is the largest with the signs flipped.
  const auto flip = hn::Set(d, p.keeps_smallest ? -T{0} : T{0});
  const auto start = hn::Set(d, kKind == Extreme ? -std::numeric_limits<T>::infinity() : 0);

  const auto sums_of = [&](int64_t slot) {
    return stretch.sums + stretch.row_of(slot) * p.sums_stride;
  };
  int64_t place = stretch.starts[0];
  for (int64_t slot = 0; slot < stretch.slots; ++slot) {
    const std::byte* later_sums = sums_of(HWY_MIN(slot + kSlotsAhead, stretch.slots - 1));
    hn::Vec<D> sums[kVectors];
    TAPEGRAD_UNROLL for (int v = 0; v < kVectors; ++v) {
      __builtin_prefetch(later_sums + vectors[v].result);
      sums[v] = start;
    }
    for (const int64_t end = stretch.starts[slot + 1]; place < end; ++place) {
      const int64_t later = HWY_MIN(place + kEdgesAhead, p.last_place);
      fetch_vectors<Stored, kWidth, kVectors>(p.values.at(later), last);
      if (kKind == WeightedSum) __builtin_prefetch(p.factors.at(later));
      if (kKind == TiedSum) {
        fetch_vectors<T, kWidth, kVectors>(p.factors.at(later), last);
        fetch_vectors<T, kWidth, kVectors>(p.extremes.at(later), last);
      }
      TAPEGRAD_UNROLL for (int v = 0; v < kVectors; ++v) {
        const auto values = load_from_row<Stored>(d, p.values.at(place), element_of(v));
        if constexpr (kKind == Sum) {
          sums[v] = hn::Add(sums[v], values);
        } else if constexpr (kKind == WeightedSum) {
          const std::byte* weight = p.factors.at(place) + (vectors[v].second - vectors[0].second);
          sums[v] = hn::MulAdd(values, hn::Set(d, *reinterpret_cast<const T*>(weight)), sums[v]);
        } else if constexpr (kKind == Extreme) {
          const auto flipped = hn::Xor(values, flip);
          const auto wins = hn::Or(hn::Gt(flipped, sums[v]), hn::IsNaN(values));
          sums[v] = hn::IfThenElse(wins, flipped, sums[v]);
        } else {
          const auto extremes = load_from_row<T>(d, p.extremes.at(place), element_of(v));
          const auto factors = load_from_row<T>(d, p.factors.at(place), element_of(v));
          const auto is_tied = hn::Or(hn::Eq(values, extremes), hn::IsNaN(values));
          sums[v] = hn::Add(sums[v], hn::IfThenElseZero(is_tied, factors));
        }
      }
    }
    std::byte* out = sums_of(slot);
    TAPEGRAD_UNROLL for (int v = 0; v < kVectors; ++v) {
      hn::StoreU(kKind == Extreme ? hn::Xor(sums[v], flip) : sums[v], d,
                 reinterpret_cast<T*>(out + vectors[v].result));
    }
  }
}

template <NodeRows::Kind kKind>
NodeRowsLoops node_rows_loops_of(DType values, int64_t length) {
  constexpr bool kSums = kKind == NodeRows::Kind::Sum || kKind == NodeRows::Kind::WeightedSum;
  const auto fits = [=](int64_t lanes) { return lanes <= length; };
  return with_types<NodeRowsLoops, kSums>(values, fits, []<class Stored, class D>() {
    NodeRowsLoops loops{
        static_cast<int64_t>(hn::MaxLanes(D())),
        {nullptr, reduce_node_rows<kKind, Stored, D, 1>, reduce_node_rows<kKind, Stored, D, 2>}};
    if constexpr (kSums && sizeof(Stored) == 4) loops.of[3] = reduce_node_rows<kKind, Stored, D, 3>;
    if constexpr (hn::MaxLanes(D()) > 1) loops.of[4] = reduce_node_rows<kKind, Stored, D, 4>;
    if constexpr (kSums && sizeof(Stored) <= 4 && hn::MaxLanes(D()) >= 8) {
      loops.of[8] = reduce_node_rows<kKind, Stored, D, 8>;
    }
    return loops;
  });
}

NodeRowsLoops choose_node_rows_loops(NodeRows::Kind kind, DType values, int64_t length) {
  switch (kind) {
    using enum NodeRows::Kind;
    case Sum: return node_rows_loops_of<Sum>(values, length);
    case WeightedSum: return node_rows_loops_of<WeightedSum>(values, length);
    case Extreme: return node_rows_loops_of<Extreme>(values, length);
    default: return node_rows_loops_of<TiedSum>(values, length);
  }
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(gather_rows);
HWY_EXPORT(choose_node_rows_loops);

GatherRows gather_rows_loop() { return TAPEGRAD_DISPATCH(gather_rows); }

NodeRowsLoops node_rows_loops(NodeRows::Kind kind, DType values, int64_t length) {
  return TAPEGRAD_DISPATCH(choose_node_rows_loops)(kind, values, length);
}

}  // namespace tapegrad::kernels
#endif
