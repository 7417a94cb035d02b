#include <algorithm>
#include <type_traits>
#include <utility>

#include "ops/src/convolution/kernels/window_loops.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/convolution/kernels/window_loops_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/common/rows-inl.h"
#include "tensor/src/loops/half-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE::window_loops {
namespace {

using tapegrad::HWY_NAMESPACE::load_widened;
using tapegrad::HWY_NAMESPACE::store_rounded;

/// Copies rows of at least one vector of D. The last vector overlaps the one before.
template <class D, class To, class From>
HWY_NOINLINE void copy_whole_rows(To* to, const From* from, Stepping rows, Stepping columns) {
  const D d;
  constexpr auto kStep = static_cast<int64_t>(hn::MaxLanes(d));
  const int64_t last = columns.count - kStep;
  for (int64_t row = 0; row < rows.count; ++row) {
    To* out = to + row * rows.to_step;
    const From* in = from + row * rows.from_step;
    store_rounded(load_widened(d, in), d, out);
#pragma GCC unroll 1
    for (int64_t i = kStep; i < last; i += kStep)
      store_rounded(load_widened(d, in + i), d, out + i);
    store_rounded(load_widened(d, in + last), d, out + last);
  }
}

#if HWY_TARGET != HWY_SCALAR

/// The same for every second element, of rows that are longer than a vector.
template <class D, class To, class From>
HWY_NOINLINE void copy_even_columns(To* to, const From* from, Stepping rows, Stepping columns) {
  const D d;
  constexpr auto kStep = static_cast<int64_t>(hn::MaxLanes(d));
  const int64_t last = columns.count - kStep;
  for (int64_t row = 0; row < rows.count; ++row) {
    To* out = to + row * rows.to_step;
    const From* in = from + row * rows.from_step;
#pragma GCC unroll 1
    for (int64_t i = 0; i < last; i += kStep) {
      const From* at = in + 2 * i;
      hn::StoreU(hn::ConcatEven(d, load_widened(d, at + kStep), load_widened(d, at)), d, out + i);
    }
    // These loads start one early, so as to end with the row.
    const From* at = in + (2 * last - 1);
    hn::StoreU(hn::ConcatOdd(d, load_widened(d, at + kStep), load_widened(d, at)), d, out + last);
  }
}

#endif

template <class T, class To, class From>
HWY_NOINLINE void copy_singly(To* to, const From* from, Stepping rows, Stepping columns) {
  const Single<T> d;
  if (columns.count < 4) std::swap(rows, columns);
  for (int64_t row = 0; row < rows.count; ++row) {
    To* out = to + row * rows.to_step;
    const From* in = from + row * rows.from_step;
    for (int64_t i = 0; i < columns.count; ++i) {
      store_rounded(load_widened(d, in + i * columns.from_step), d, out + i * columns.to_step);
    }
  }
}

/// The loop with the widest vectors that fit such rows.
template <class D, class To, class From>
auto row_copier(Stepping columns) -> void (*)(To*, const From*, Stepping, Stepping) {
  using T = hn::TFromD<D>;
  constexpr auto kStep = static_cast<int64_t>(hn::MaxLanes(D()));
  if (columns.from_step == 1 && columns.count >= kStep) return copy_whole_rows<D, To, From>;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::is_same_v<T, To>) {
    if (columns.from_step == 2 && columns.count > kStep) return copy_even_columns<D, To, From>;
  }
  if constexpr (kStep * sizeof(T) > 16) return row_copier<hn::Half<D>, To, From>(columns);
#endif
  return copy_singly<T, To, From>;
}

template <class T, class To, class From>
void copy_nested(Cursor to, Cursor from, const NestedCopy& copy) {
  auto [columns, rows, images, planes] = copy;
  // Loops that run once, or that carry on where the rows end, make way for the outer ones.
  for (int outer = 0; outer < 3; ++outer) {
    const bool carries_on = rows.to_step == columns.count * columns.to_step &&
                            rows.from_step == columns.count * columns.from_step;
    if (columns.count == 1) {
      columns = rows;
    } else if (rows.count == 1 || carries_on) {
      columns.count *= rows.count;
    } else {
      break;
    }
    rows = std::exchange(images, std::exchange(planes, {}));
  }
  const auto copy_rows =
      columns.to_step == 1 ? row_copier<Full<T>, To, From>(columns) : copy_singly<T, To, From>;
  for (int64_t plane = 0; plane < planes.count; ++plane) {
    for (int64_t image = 0; image < images.count; ++image) {
      copy_rows(to.as<To>() + (plane * planes.to_step + image * images.to_step),
                from.as<From>() + (plane * planes.from_step + image * images.from_step), rows,
                columns);
    }
  }
}

template <class T>
void fill_with(Cursor to, int64_t count, double value) {
  std::fill_n(to.as<T>(), count, static_cast<T>(value));
}

template <class T>
void interleave(Cursor to, Cursor even, Cursor odd, int64_t count) {
  const Full<T> d;
  for (int64_t i = 0; i < count; i += kLanes<T>) {
    hn::StoreInterleaved2(hn::LoadU(d, even.as<T>() + i), hn::LoadU(d, odd.as<T>() + i), d,
                          to.as<T>() + 2 * i);
  }
}

/// The micro-kernel: a panel of `Vectors` vectors of columns, which stays in the first-level cache,
/// times each strip of `Rows` rows in turn.
template <int Rows, int Vectors, class T>
HWY_NOINLINE void multiply_columns(const IndirectProduct& p, int64_t column) {
  const Full<T> d;
  const T* b = p.b.as<T>() + column;
  for (int64_t first = 0; first < p.rows; first += Rows) {
    const int64_t rows = HWY_MIN(p.rows - first, int64_t{Rows});
    T* out = p.out.as<T>() + (first * p.out_step + column);
    hn::Vec<Full<T>> sums[Rows][Vectors];
    const T* row[Rows];
    TAPEGRAD_UNROLL for (int r = 0; r < Rows; ++r) {
      row[r] = p.a.as<T>() + p.row_offsets[first + HWY_MIN(int64_t{r}, rows - 1)];
      TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::Zero(d);
    }
    const FactorOffsets* term = p.terms;
    const FactorOffsets* const end = term + p.depth;
    do {
      hn::Vec<Full<T>> right[Vectors];
      TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) {
        right[v] = hn::LoadU(d, b + term->b + v * kLanes<T>);
      }
      TAPEGRAD_UNROLL for (int r = 0; r < Rows; ++r) {
        const auto left = hn::Set(d, row[r][term->a]);
        TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) {
          sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
        }
      }
    } while (++term != end);
    const int64_t out_step = p.out_step;
    const bool accumulate = p.accumulate;
    const T* bias = p.bias.as<T>();
    TAPEGRAD_UNROLL for (int r = 0; r < Rows; ++r) {
      if (r >= rows) break;
      const auto start = hn::Set(d, bias != nullptr ? bias[first + r] : T{0});
      TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) {
        T* at = out + r * out_step + v * kLanes<T>;
        hn::StoreU(hn::Add(sums[r][v], accumulate ? hn::LoadU(d, at) : start), d, at);
      }
    }
  }
}

constexpr bool kHas32Registers = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64;

/// Multiplies the next panel, and returns how many vectors that was.
template <class T>
int64_t multiply_next(const IndirectProduct& p, int64_t column) {
  const int64_t left = ceil_div(p.columns - column, kLanes<T>);
  const auto panel = [&]<int Rows, int Vectors>() HWY_ATTR {
    multiply_columns<Rows, Vectors, T>(p, column);
    return Vectors;
  };
  if (p.rows <= 2) {
    return left > 4 ? panel.template operator()<1, 8>() : panel.template operator()<1, 4>();
  }
  if (left == 1) return panel.template operator()<8, 1>();
  // Two panels of two are quicker than one of three and one of one.
  if (left == 2 || (left == 4 && p.rows > 4)) {
    return panel.template operator() < kHas32Registers ? 8 : 6, 2 > ();
  }
  if constexpr (kHas32Registers) {
    if (p.rows > 4) return panel.template operator()<8, 3>();
  }
  return panel.template operator()<4, 3>();
}

template <class T>
void multiply_indirect(const IndirectProduct& whole) {
  // Longer panels would leave the cache, and longer chains would lose digits.
  constexpr int64_t kMostTerms = 224;
  const int64_t depth = whole.depth <= kMostTerms
                            ? whole.depth
                            : ceil_div(whole.depth, ceil_div(whole.depth, kMostTerms));
  IndirectProduct p = whole;
  for (int64_t done = 0; done < whole.depth; done += depth, p.accumulate = true) {
    p.terms = whole.terms + done;
    p.depth = std::min(depth, whole.depth - done);
    for (int64_t column = 0; column < p.columns;) column += multiply_next<T>(p, column) * kLanes<T>;
  }
}

template <int Rows, class T>
HWY_NOINLINE void add_dots_of_rows(const MaskedDots& p, int64_t first) {
  const Full<T> d;
  const int64_t rows = HWY_MIN(p.rows - first, int64_t{Rows});
  hn::Vec<Full<T>> sums[Rows];
  const T* row[Rows];
#pragma GCC unroll 9
  for (int r = 0; r < Rows; ++r) {
    row[r] = p.a.as<T>() + p.row_offsets[first + HWY_MIN(int64_t{r}, rows - 1)];
    sums[r] = hn::Zero(d);
  }
  for (int64_t i = 0; i < p.columns; i += kLanes<T>) {
    const auto right = hn::LoadU(d, p.b.as<T>() + i);
    const auto mask = hn::LoadU(d, p.mask.as<T>() + i);
#pragma GCC unroll 9
    for (int r = 0; r < Rows; ++r) {
      sums[r] = hn::MulAdd(hn::And(mask, hn::LoadU(d, row[r] + i)), right, sums[r]);
    }
  }
#pragma GCC unroll 9
  for (int r = 0; r < Rows; ++r) {
    if (r < rows) p.out.as<T>()[first + r] += hn::GetLane(hn::SumOfLanes(d, sums[r]));
  }
}

template <class T>
void add_dots(const MaskedDots& p) {
  int64_t row = 0;
  for (; p.rows - row > 4; row += 9) add_dots_of_rows<9, T>(p, row);
  if (row < p.rows) add_dots_of_rows<4, T>(p, row);
}

template <class T, class Stored>
WindowLoops loops_for() {
  return {dtype_of<T>,  kLanes<T>,     copy_nested<T, T, Stored>, copy_nested<T, Stored, T>,
          fill_with<T>, interleave<T>, multiply_indirect<T>,      add_dots<T>};
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE::window_loops

namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

WindowLoops list_window_loops(DType dtype) {
  if (dtype == DType::Float16) return window_loops::loops_for<float, Float16>();
  if (dtype == DType::BFloat16) return window_loops::loops_for<float, BFloat16>();
  if (dtype == DType::Float32) return window_loops::loops_for<float, float>();
  return window_loops::loops_for<double, double>();
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(list_window_loops);

WindowLoops WindowLoops::of(DType dtype) { return TAPEGRAD_DISPATCH(list_window_loops)(dtype); }

}  // namespace tapegrad::kernels
#endif
