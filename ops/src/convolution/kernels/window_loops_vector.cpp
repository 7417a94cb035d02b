#include <algorithm>
#include <cstdlib>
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
void interleave(Cursor to, Cursor even, Cursor odd, int64_t count) {
  const Full<T> d;
  for (int64_t i = 0; i < count; i += kLanes<T>) {
    hn::StoreInterleaved2(hn::LoadU(d, even.as<T>() + i), hn::LoadU(d, odd.as<T>() + i), d,
                          to.as<T>() + 2 * i);
  }
}

/// The rows of a product that the micro-kernel sums at once.
template <class T>
struct Strip {
  static constexpr int kMostRows = 8;

  const T* a[kMostRows];
  T* out[kMostRows];
  T bias[kMostRows];
};

/// The micro-kernel. It is a function of its own, or the compiler runs out of address registers.
template <class T, int Rows, int Vectors>
HWY_NOINLINE void multiply_strip(const IndirectProduct& p, const Strip<T>& strip, const T* b) {
  const Full<T> d;
  hn::Vec<Full<T>> sums[Rows][Vectors];
  const auto for_each_sum = [&](auto visit) HWY_ATTR {
    TAPEGRAD_UNROLL for (int r = 0; r < Rows; ++r) {
      TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) visit(sums[r][v], r, v * kLanes<T>);
    }
  };
  for_each_sum([&](auto& sum, int, int64_t) HWY_ATTR { sum = hn::Zero(d); });
  if constexpr (Rows > 1) {
    for_each_sum([&](auto&, int r, int64_t at) HWY_ATTR {
      if (at * sizeof(T) % kCacheLine == 0) __builtin_prefetch(strip.out[r] + at);
    });
  }
  const FactorOffsets* term = p.terms;
  const FactorOffsets* const end = term + p.depth;
  do {
    const T* from = b + term->b;
    hn::Vec<Full<T>> right[Vectors];
    TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) right[v] = hn::LoadU(d, from + v * kLanes<T>);
    TAPEGRAD_UNROLL for (int r = 0; r < Rows; ++r) {
      const auto left = hn::Set(d, strip.a[r][term->a]);
      TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = hn::MulAdd(left, right[v], sums[r][v]);
      }
    }
  } while (++term != end);
  if (p.accumulate) {
    for_each_sum([&](auto& sum, int r, int64_t at)
                     HWY_ATTR { sum = hn::Add(sum, hn::LoadU(d, strip.out[r] + at)); });
  } else {
    for_each_sum([&](auto& sum, int r, int64_t)
                     HWY_ATTR { sum = hn::Add(sum, hn::Set(d, strip.bias[r])); });
  }
  for_each_sum([&](auto sum, int r, int64_t at)
                   HWY_ATTR { hn::StoreU(sum, d, strip.out[r] + at); });
}

template <class T>
struct MicroKernel {
  void (*multiply)(const IndirectProduct&, const Strip<T>&, const T*);
  int64_t rows;
  int64_t columns;
};

template <class T, int Rows, int Vectors>
constexpr MicroKernel<T> kMicroKernel{multiply_strip<T, Rows, Vectors>, Rows, Vectors* kLanes<T>};

constexpr bool kHas32Registers = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64;

template <class T>
MicroKernel<T> micro_kernel_for(int64_t rows, int64_t columns) {
  const int64_t vectors = ceil_div(columns, kLanes<T>);
  if (rows <= 2) return vectors > 4 ? kMicroKernel<T, 1, 8> : kMicroKernel<T, 1, 4>;
  if (vectors == 1) return kMicroKernel<T, 8, 1>;
  if (vectors == 2) return kMicroKernel < T, kHas32Registers ? 8 : 6, 2 > ;
  // Four vectors are not cut into three and one, which is slow.
  if (rows > 4 && vectors == 4) return kMicroKernel < T, 6, kHas32Registers ? 4 : 2 > ;
  if (rows > 4 && kHas32Registers) return kMicroKernel < T, kHas32Registers ? 8 : 4, 3 > ;
  return kMicroKernel<T, 4, 3>;
}

/// Multiplies the next panel of columns, which stays in the first-level cache, by each strip of
/// rows in turn. Returns its width.
template <class T>
HWY_INLINE int64_t multiply_panel(const IndirectProduct& p, int64_t column) {
  const MicroKernel<T> kernel = micro_kernel_for<T>(p.rows, p.columns - column);
  const T* const bias = p.bias.as<T>();
  for (int64_t first = 0; first < p.rows; first += kernel.rows) {
    Strip<T> strip;
#pragma GCC unroll 1
    for (int64_t r = 0; r < kernel.rows; ++r) {
      // A short last strip repeats its last row.
      const int64_t row = std::min(first + r, p.rows - 1);
      strip.a[r] = p.a.as<T>() + p.row_offsets[row];
      strip.out[r] = p.out.as<T>() + (row * p.out_step + column);
      strip.bias[r] = bias != nullptr ? bias[row] : 0;
    }
    kernel.multiply(p, strip, p.b.as<T>() + column);
  }
  return kernel.columns;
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
    for (int64_t column = 0; column < p.columns;) column += multiply_panel<T>(p, column);
  }
}

constexpr int kSlidRows = 3;

/// Sums rows of a tile that are `step` apart. They share the vectors that a column of taps reads.
template <class T, int Vectors>
HWY_NOINLINE void slide_strip(const IndirectProduct& p, int64_t width, int64_t row, int64_t column,
                              int64_t step) {
  const Full<T> d;
  const T* const a = p.a.as<T>() + p.row_offsets[row];
  const T* const b = p.b.as<T>();
  const auto bias = hn::Set(d, p.bias.bytes != nullptr ? p.bias.as<T>()[row] : 0);
  hn::Vec<Full<T>> sums[kSlidRows][Vectors];
  hn::Vec<Full<T>> lines[kSlidRows][Vectors];
  const auto for_each_vector = [](int rows, auto visit) HWY_ATTR {
    TAPEGRAD_UNROLL for (int r = 0; r < rows; ++r) {
      TAPEGRAD_UNROLL for (int v = 0; v < Vectors; ++v) visit(r, v);
    }
  };
  for_each_vector(kSlidRows, [&](int r, int v) HWY_ATTR { sums[r][v] = bias; });
  for (int64_t first = 0; first < width; ++first) {
    int64_t at = p.terms[first].b + column;
    const auto load = [&](int r, int v)
                          HWY_ATTR { return hn::LoadU(d, b + (at + r * step + v * kLanes<T>)); };
    for_each_vector(kSlidRows - 1, [&](int r, int v) HWY_ATTR { lines[r + 1][v] = load(r, v); });
    for (int64_t tap = first; tap < p.depth; tap += width, at += step) {
      const auto weight = hn::Set(d, a[p.terms[tap].a]);
      for_each_vector(kSlidRows, [&](int r, int v) HWY_ATTR {
        lines[r][v] = r + 1 < kSlidRows ? lines[(r + 1) % kSlidRows][v] : load(r, v);
        sums[r][v] = hn::MulAdd(weight, lines[r][v], sums[r][v]);
      });
    }
  }
  T* const out = p.out.as<T>() + (row * p.out_step + column);
  for_each_vector(kSlidRows, [&](int r, int v) HWY_ATTR {
    hn::StoreU(sums[r][v], d, out + (r * step + v * kLanes<T>));
  });
}

template <class T>
bool try_sliding([[maybe_unused]] const IndirectProduct& p, [[maybe_unused]] SlidingRows shape) {
  // Elsewhere the registers are too few, and fewer loads straddle two cache lines.
  if constexpr (kLanes<T> * sizeof(T) == kCacheLine) {
    const int64_t step = p.terms[shape.window_width].b - p.terms[0].b;
    const int64_t pitch = std::abs(step);
    const int64_t vectors = ceil_div(p.columns - (shape.tile_rows - 1) * pitch, kLanes<T>);
    if (vectors < 2 || shape.tile_rows < kSlidRows) return false;
    for (int64_t row = 0; row < p.rows; ++row) {
      for (int64_t next = 0; next < shape.tile_rows; next += kSlidRows) {
        // The last strip overlaps the one before.
        const int64_t top = std::min(next, shape.tile_rows - kSlidRows);
        const int64_t start = (step > 0 ? top : top + kSlidRows - 1) * pitch;
        for (int64_t done = 0, count = 0; done < vectors; done += count) {
          count = vectors - done == 5 ? 3 : std::min<int64_t>(vectors - done, 4);
          const auto slide = count == 4   ? slide_strip<T, 4>
                             : count == 3 ? slide_strip<T, 3>
                                          : slide_strip<T, 2>;
          slide(p, shape.window_width, row, start + done * kLanes<T>, step);
        }
      }
    }
    return true;
  }
  return false;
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
  return {dtype_of<T>,
          kLanes<T>,
          copy_nested<T, T, Stored>,
          copy_nested<T, Stored, T>,
          interleave<T>,
          multiply_indirect<T>,
          try_sliding<T>,
          add_dots<T>};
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
