#include <algorithm>
#include <cstring>
#include <limits>
#include <type_traits>

#include "ops/src/graphs/kernels/row_loops.h"
#include "tensor/src/loops/simd.h"
#include "tensor/src/memory/allocator.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/graphs/kernels/row_loops_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/common/rows-inl.h"
#include "tensor/src/loops/copy_bytes-inl.h"
#include "tensor/src/loops/half-inl.h"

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

template <class Stored, class D>
HWY_INLINE hn::Vec<D> load_from_row(D d, const std::byte* row, int64_t element = 0) {
  return tapegrad::HWY_NAMESPACE::load_widened(d, reinterpret_cast<const Stored*>(row) + element);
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
    TAPEGRAD_UNROLL for (int v = 0; v < kVectors; ++v)
        __builtin_prefetch(later_sums + vectors[v].result);
    hn::Vec<D> sums[kVectors];
    TAPEGRAD_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = start;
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
          sums[v] =
              hn::IfThenElse(hn::Or(hn::Gt(flipped, sums[v]), hn::IsNaN(values)), flipped, sums[v]);
        } else {
          const auto extremes = load_from_row<T>(d, p.extremes.at(place), element_of(v));
          const auto factors = load_from_row<T>(d, p.factors.at(place), element_of(v));
          sums[v] = hn::Add(
              sums[v],
              hn::IfThenElseZero(hn::Or(hn::Eq(values, extremes), hn::IsNaN(values)), factors));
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

/// Adds neighbours, in place, which halves the count. It reads and writes beyond the last.
template <class T>
HWY_NOINLINE void add_pairs(T* terms, int64_t count) {
#if HWY_TARGET != HWY_SCALAR
  const Full<T> d;
  for (int64_t i = 0; 2 * i < count; i += kLanes<T>) {
    const auto low = hn::Load(d, terms + 2 * i);
    const auto high = hn::Load(d, terms + 2 * i + kLanes<T>);
    hn::Store(hn::Add(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low)), d, terms + i);
  }
#else
  for (int64_t i = 0; 2 * i < count; ++i) terms[i] = terms[2 * i] + terms[2 * i + 1];
#endif
}

/// Lines that are shorter than a vector, fill it evenly and follow each other can share one.
bool lines_share_vectors(const RowDots& p, int64_t lanes, int64_t element_bytes) {
  const int64_t bytes = p.length * element_bytes;
  return lanes % p.length == 0 && p.lines * p.length % lanes == 0 && p.first_step == bytes &&
         p.second_step == bytes;
}

template <class T>
HWY_NOINLINE void place_results(const RowDots& p, const T* sums, int64_t begin, int64_t count) {
  const int64_t lines = p.lines;
  const int32_t* rows = p.result_rows + begin;
  const auto place = [&](int64_t line, auto size) {
    T* results = reinterpret_cast<T*>(p.results) + line;
    for (int64_t k = 0; k < count; ++k)
      std::memcpy(results + rows[k] * lines, sums + k * lines + line, size * sizeof(T));
  };
  int64_t line = 0;
  for (; line + 4 <= lines; line += 4) place(line, std::integral_constant<size_t, 4>());
  for (; line < lines; ++line) place(line, std::integral_constant<size_t, 1>());
}

/// The rows of one operand for a block of edges, which are fetched a block ahead.
constexpr int64_t kDotBlockBytes = 4096;

/// Each line's products are summed to one vector. The vectors of a block of edges are then summed
/// together, which takes far fewer shuffles than each by itself. The innermost loops go over the
/// block's edges, since a row may be too short for a loop.
template <class Stored, class D>
void dot_rows(const RowDots& given, int64_t begin, int64_t end) {
  using T = hn::TFromD<D>;
  constexpr int64_t kWidth = hn::MaxLanes(D());
  constexpr int64_t kStep = kWidth * sizeof(Stored);
  constexpr int64_t kMostEdges = 32;
  const D d;
  const RowDots p = given;
  const bool shares = p.length < kWidth;
  const int64_t parts = shares ? p.length : kWidth;
  const int64_t vectors = p.lines * parts / kWidth;
  const int64_t line_bytes = shares ? kStep : p.length * int64_t{sizeof(Stored)};
  // The last vector of a line overlaps the one before.
  const int64_t last = line_bytes - kStep;
  const auto repeated = hn::FirstN(d, static_cast<size_t>(-last & (kStep - 1)) / sizeof(Stored));
  const int64_t block = std::clamp<int64_t>(kDotBlockBytes / (vectors * line_bytes), 1,
                                            HWY_MIN(kMostEdges, RowDots::kMostLines / vectors));

  HWY_ALIGN T terms[RowDots::kMostLines * kWidth + 2 * kLanes<T>] = {};
  // The rows of this block, and of the next to fetch.
  const std::byte* rows[2][2][kMostEdges];
  const auto list_rows = [&](int64_t from, auto& to) HWY_ATTR {
    for (int64_t k = 0; k < block; ++k) {
      const int64_t place = HWY_MIN(from + k, end - 1);
      to[0][k] = p.first.at(place);
      to[1][k] = p.second.at(place);
      __builtin_prefetch(reinterpret_cast<T*>(p.results) + p.result_rows[place] * p.lines);
    }
  };
  list_rows(begin, rows[0]);
  for (size_t now = 0; begin < end; begin += block, now ^= 1) {
    list_rows(begin + block, rows[now ^ 1]);
    for (int64_t v = 0; v < vectors; ++v) {
      const auto for_each_product = [&](int64_t at, auto visit) HWY_ATTR {
        const int64_t a = v * (shares ? kStep : p.first_step) + at;
        const int64_t b = v * (shares ? kStep : p.second_step) + at;
        for (int64_t k = 0; k < block; ++k) {
          __builtin_prefetch(rows[now ^ 1][0][k] + a);
          __builtin_prefetch(rows[now ^ 1][1][k] + b);
          T* term = terms + (k * vectors + v) * kWidth;
          hn::Store(visit(hn::Mul(load_from_row<Stored>(d, rows[now][0][k] + a),
                                  load_from_row<Stored>(d, rows[now][1][k] + b)),
                          term),
                    d, term);
        }
      };
      for_each_product(
          last, [&](auto product, T*) HWY_ATTR { return hn::IfThenZeroElse(repeated, product); });
      for (int64_t at = 0; at < last; at += kStep) {
        for_each_product(at, [&](auto product, T* term)
                                 HWY_ATTR { return hn::Add(hn::Load(d, term), product); });
      }
    }
    for (int64_t left = parts; left > 1; left /= 2) add_pairs(terms, block * p.lines * left);
    place_results(p, terms, begin, HWY_MIN(block, end - begin));
  }
}

/// Returns `visit.template operator()<Stored, D>()` for the widest vector D that `fits`. Only with
/// kNarrows does Float32 or Float64 get less than a whole vector.
template <class Stored, bool kNarrows, size_t kMostLanes = 16, class Fits, class Visit>
auto with_fitting_vector(Fits fits, Visit visit) {
  using D = hn::CappedTag<std::conditional_t<sizeof(Stored) == 2, float, Stored>, kMostLanes>;
  constexpr size_t kWidth = hn::MaxLanes(D());
  using Found = decltype(visit.template operator()<Stored, D>());
  if (fits(int64_t{kWidth})) return visit.template operator()<Stored, D>();
  if constexpr (kNarrows && sizeof(Stored) > 2 && kWidth > 1) {
    return with_fitting_vector<Stored, kNarrows, (kWidth > 4 ? kWidth / 2 : 1)>(fits, visit);
  }
  return Found{};
}

template <bool kNarrows, class Fits, class Visit>
auto with_types(DType dtype, Fits fits, Visit visit) {
  switch (dtype) {
    case DType::Float16: return with_fitting_vector<Float16, kNarrows>(fits, visit);
    case DType::BFloat16: return with_fitting_vector<BFloat16, kNarrows>(fits, visit);
    case DType::Float32: return with_fitting_vector<float, kNarrows>(fits, visit);
    default: return with_fitting_vector<double, kNarrows, 8>(fits, visit);
  }
}

template <NodeRows::Kind kKind>
NodeRowsLoops node_rows_loops_of(DType values, int64_t length) {
  constexpr bool kSums = kKind == NodeRows::Kind::Sum || kKind == NodeRows::Kind::WeightedSum;
  const auto fits = [=](int64_t lanes) { return lanes <= length; };
  return with_types<kSums>(values, fits, []<class Stored, class D>() {
    NodeRowsLoops loops{
        static_cast<int64_t>(hn::MaxLanes(D())),
        {nullptr, reduce_node_rows<kKind, Stored, D, 1>, reduce_node_rows<kKind, Stored, D, 2>}};
    if constexpr (kSums) loops.of[3] = reduce_node_rows<kKind, Stored, D, 3>;
    if constexpr (hn::MaxLanes(D()) > 1) loops.of[4] = reduce_node_rows<kKind, Stored, D, 4>;
    if constexpr (kSums && hn::MaxLanes(D()) >= 8)
      loops.of[8] = reduce_node_rows<kKind, Stored, D, 8>;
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

RowDotsLoop choose_row_dots_loop(DType dtype, const RowDots& dots) {
  const auto fits = [&](int64_t lanes) {
    return lanes <= dots.length || lines_share_vectors(dots, lanes, element_size(dtype));
  };
  return with_types<true>(
      dtype, fits, []<class Stored, class D>() -> RowDotsLoop { return dot_rows<Stored, D>; });
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(gather_rows);
HWY_EXPORT(choose_node_rows_loops);
HWY_EXPORT(choose_row_dots_loop);

GatherRows gather_rows_loop() { return TAPEGRAD_DISPATCH(gather_rows); }

NodeRowsLoops node_rows_loops(NodeRows::Kind kind, DType values, int64_t length) {
  return TAPEGRAD_DISPATCH(choose_node_rows_loops)(kind, values, length);
}

RowDotsLoop row_dots_loop(DType dtype, const RowDots& dots) {
  return TAPEGRAD_DISPATCH(choose_row_dots_loop)(dtype, dots);
}

}  // namespace tapegrad::kernels
#endif
