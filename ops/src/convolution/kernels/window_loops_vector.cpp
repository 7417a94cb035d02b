#include <algorithm>
#include <type_traits>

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

/// Calls `copy_row(to, from)` for each row of each image.
template <class To, class From, class CopyRow>
HWY_INLINE void for_each_row(To* to, const From* from, const NestedCopy& copy, CopyRow copy_row) {
  const Stepping rows = copy.rows;
  const Stepping images = copy.images;
  for (int64_t image = 0; image < images.count; ++image) {
    int64_t out = image * images.to_step;
    int64_t in = image * images.from_step;
    for (int64_t left = rows.count; left > 0; --left, out += rows.to_step, in += rows.from_step) {
      copy_row(to + out, from + in);
    }
  }
}

/// Copies rows of at least one vector of D. The last vector overlaps the one before.
template <class D, class To, class From>
HWY_NOINLINE void copy_whole_rows(To* to, const From* from, const NestedCopy& copy) {
  const D d;
  constexpr auto kStep = static_cast<int64_t>(hn::MaxLanes(d));
  const int64_t last = copy.columns.count - kStep;
  for_each_row(to, from, copy, [=](To* out, const From* in) HWY_ATTR {
    store_rounded(load_widened(d, in), d, out);
    for (int64_t i = kStep; i < last; i += kStep)
      store_rounded(load_widened(d, in + i), d, out + i);
    store_rounded(load_widened(d, in + last), d, out + last);
  });
}

#if HWY_TARGET != HWY_SCALAR

/// The same for every second element, of rows that are longer than a vector.
template <class D, class To, class From>
HWY_NOINLINE void copy_even_columns(To* to, const From* from, const NestedCopy& copy) {
  const D d;
  constexpr auto kStep = static_cast<int64_t>(hn::MaxLanes(d));
  const int64_t last = copy.columns.count - kStep;
  for_each_row(to, from, copy, [=](To* out, const From* in) HWY_ATTR {
    for (int64_t i = 0; i < last; i += kStep) {
      const From* at = in + 2 * i;
      hn::StoreU(hn::ConcatEven(d, load_widened(d, at + kStep), load_widened(d, at)), d, out + i);
    }
    // These loads start one early, so as to end with the row.
    const From* at = in + (2 * last - 1);
    hn::StoreU(hn::ConcatOdd(d, load_widened(d, at + kStep), load_widened(d, at)), d, out + last);
  });
}

#endif

template <class T, class To, class From>
HWY_NOINLINE void copy_singly(To* to, const From* from, const NestedCopy& copy) {
  const Single<T> d;
  const Stepping columns = copy.columns;
  for_each_row(to, from, copy, [=](To* out, const From* in) HWY_ATTR {
    for (int64_t i = 0; i < columns.count; ++i) {
      store_rounded(load_widened(d, in + i * columns.from_step), d, out + i * columns.to_step);
    }
  });
}

/// The loop with the widest vectors that fit such rows.
template <class D, class To, class From>
auto row_copier(const Stepping& columns) -> void (*)(To*, const From*, const NestedCopy&) {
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
void copy_nested(Cursor to, Cursor from, const NestedCopy& copy, const Stepping& planes) {
  const auto copy_plane = copy.columns.to_step == 1 ? row_copier<Full<T>, To, From>(copy.columns)
                                                    : copy_singly<T, To, From>;
  for (int64_t plane = 0; plane < planes.count; ++plane) {
    copy_plane(to.as<To>() + plane * planes.to_step, from.as<From>() + plane * planes.from_step,
               copy);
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
HWY_NOINLINE void multiply_columns(const IndirectProduct& product, const T* b, T* panel_out) {
  const Full<T> d;
  // A copy, since vector stores may alias anything else.
  const IndirectProduct p = product;
  for (int64_t first = 0; first < p.rows; first += Rows) {
    // A short last strip repeats its last row.
    const auto row_at = [&](int64_t r) { return HWY_MIN(first + r, p.rows - 1); };
    hn::Vec<Full<T>> sums[Rows][Vectors];
    const T* row[Rows];
    T* out[Rows];
    TAPEGRAD_UNROLL for (int r = 0; r < Rows; ++r) {
      row[r] = p.a.as<T>() + p.row_offsets[row_at(r)];
      out[r] = panel_out + row_at(r) * p.out_step;
      TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::Zero(d);
      if constexpr (Rows > 1) {
        for (size_t at = 0; at < sizeof(sums[r]); at += kCacheLine) {
          __builtin_prefetch(out[r] + at / sizeof(T));
        }
      }
    }
    const FactorOffsets* const end = p.terms + p.depth;
#pragma GCC unroll 2
    for (const FactorOffsets* term = p.terms; term != end; ++term) {
      const T* from = b + term->b;
      hn::Vec<Full<T>> right[Vectors];
      TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) {
        right[v] = hn::LoadU(d, from + v * kLanes<T>);
      }
      TAPEGRAD_UNROLL for (int r = 0; r < Rows; ++r) {
        const auto left = hn::Set(d, row[r][term->a]);
        TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) {
          sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
        }
      }
    }
    const auto for_each_sum = [&](auto visit) HWY_ATTR {
      TAPEGRAD_UNROLL for (int r = 0; r < Rows; ++r) {
        TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) visit(sums[r][v], r, v * kLanes<T>);
      }
    };
    if (p.accumulate) {
      for_each_sum([&](auto& sum, int r, int64_t at)
                       HWY_ATTR { sum = hn::Add(sum, hn::LoadU(d, out[r] + at)); });
    } else if (const T* bias = p.bias.as<T>()) {
      for_each_sum([&](auto& sum, int r, int64_t)
                       HWY_ATTR { sum = hn::Add(sum, hn::Set(d, bias[row_at(r)])); });
    }
    for_each_sum([&](auto sum, int r, int64_t at) HWY_ATTR { hn::StoreU(sum, d, out[r] + at); });
  }
}

constexpr bool kHas32Registers = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64;

/// Multiplies the next panel, and returns how many vectors that was.
template <class T>
int64_t multiply_next(const IndirectProduct& p, int64_t column) {
  const int64_t left = ceil_div(p.columns - column, kLanes<T>);
  const auto panel = [&]<int Rows, int Vectors>() HWY_ATTR {
    multiply_columns<Rows, Vectors, T>(p, p.b.as<T>() + column, p.out.as<T>() + column);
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
