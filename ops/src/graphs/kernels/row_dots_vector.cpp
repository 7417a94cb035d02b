#include <algorithm>
#include <cstring>

#include "ops/src/graphs/kernels/row_loops.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/graphs/kernels/row_dots_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/graphs/kernels/row_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

/// Adds neighbours, in place, which halves the count. It reads and writes beyond the last.
template <class T>
HWY_NOINLINE void add_pairs(T* terms, int64_t count) {
  const Full<T> d;
  for (int64_t i = 0; 2 * i < count; i += kLanes<T>) {
    const auto low = hn::Load(d, terms + 2 * i);
    const auto high = hn::Load(d, terms + 2 * i + kLanes<T>);
    // Unqualified, since the portable fallback has neither, and never gets here.
    hn::Store(hn::Add(ConcatEven(d, high, low), ConcatOdd(d, high, low)), d, terms + i);
  }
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
    for (int64_t k = 0; k < count; ++k) {
      std::memcpy(results + rows[k] * lines, sums + k * lines + line, size * sizeof(T));
    }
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
          const auto product = hn::Mul(load_from_row<Stored>(d, rows[now][0][k] + a),
                                       load_from_row<Stored>(d, rows[now][1][k] + b));
          T* term = terms + (k * vectors + v) * kWidth;
          hn::Store(visit(product, term), d, term);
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

RowDotsLoop choose_row_dots_loop(DType dtype, const RowDots& dots) {
  const auto fits = [&](int64_t lanes) {
    return lanes <= dots.length || lines_share_vectors(dots, lanes, element_size(dtype));
  };
  return with_types<RowDotsLoop, true>(
      dtype, fits, []<class Stored, class D>() -> RowDotsLoop { return dot_rows<Stored, D>; });
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(choose_row_dots_loop);

RowDotsLoop row_dots_loop(DType dtype, const RowDots& dots) {
  return TAPEGRAD_DISPATCH(choose_row_dots_loop)(dtype, dots);
}

}  // namespace tapegrad::kernels
#endif
