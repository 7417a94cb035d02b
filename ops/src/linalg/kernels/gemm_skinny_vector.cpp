// The kernels of gemm that pack nothing. They read the larger operand once, where it lies, and
// widen it in registers. See Note [Matrix products].
#include <algorithm>
#include <optional>

#include "ops/src/linalg/kernels/gemm_parts.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/linalg/kernels/gemm_skinny_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/linalg/kernels/gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

/// m itself if it has contiguous rows of T, or else a copy in `space`.
template <class T>
Matrix<T> as_plain_rows(const AnyMatrix& m, int64_t rows, int64_t columns, T* space) {
  if (m.dtype == dtype_of<T> && (m.column_step == 1 || columns == 1)) return m.as<T>();
  GemmKernels<T>::best().copy_matrix(space, columns, m, rows, columns);
  return {space, columns, 1};
}

/// Each lane of a dot product sums as many terms in a chain as the micro-kernel does.
template <class T>
constexpr int64_t kDotBlock = kDepthBlock* kLanes<T>;
/// More streams keep more of memory's requests in flight, where there are registers for them.
constexpr int kDotStreams = HWY_TARGET == HWY_AVX3 ? 6 : 4;

/// The dot products of `Few` rows with `kDotStreams` others, as `dots[few][stream]`.
template <int Few, class T, class Stored>
HWY_INLINE void dot_tile(T* dots, Matrix<T> few, const Stored* const (&streams)[kDotStreams],
                         int64_t depth, size_t ahead) {
  const Full<T> d;
  hn::Vec<Full<T>> sums[Few][kDotStreams];
  TAPEGRAD_UNROLL for (int f = 0; f < Few; ++f) {
    TAPEGRAD_UNROLL for (int s = 0; s < kDotStreams; ++s) sums[f][s] = hn::Zero(d);
  }
  const auto add_terms = [&](int64_t k, auto kept) HWY_ATTR {
    hn::Vec<Full<T>> left[Few];
    TAPEGRAD_UNROLL for (int f = 0; f < Few; ++f) {
      left[f] = kept(hn::LoadU(d, few.data + f * few.row_step + k));
    }
    TAPEGRAD_UNROLL for (int s = 0; s < kDotStreams; ++s) {
      const auto right = kept(load_widened(d, streams[s] + k));
      TAPEGRAD_UNROLL for (int f = 0; f < Few; ++f) {
        sums[f][s] = hn::MulAdd(left[f], right, sums[f][s]);
      }
    }
  };
  const auto all = [](auto lanes) HWY_ATTR { return lanes; };
  int64_t k = 0;
  for (; kUnrollsProducts && k + 2 * kLanes<T> <= depth; k += 2 * kLanes<T>) {
    TAPEGRAD_UNROLL for (const Stored* stream : streams) {
      prefetch_at(stream + k, ahead);
      if (kLanes<T> * sizeof(Stored) >= kCacheLine) prefetch_at(stream + k, ahead + kCacheLine);
    }
    add_terms(k, all);
    add_terms(k + kLanes<T>, all);
  }
  // The last vector overlaps the one before, whose lanes it leaves out.
  for (; k < depth; k += kLanes<T>) {
    const int64_t at = std::min(k, depth - kLanes<T>);
    const auto done = hn::FirstN(d, static_cast<size_t>(k - at));
    add_terms(at, [=](auto lanes) HWY_ATTR { return hn::IfThenZeroElse(done, lanes); });
  }
  TAPEGRAD_UNROLL for (int f = 0; f < Few; ++f) {
    TAPEGRAD_UNROLL for (int s = 0; s < kDotStreams; ++s) {
      dots[f * kDotStreams + s] = hn::GetLane(hn::SumOfLanes(d, sums[f][s]));
    }
  }
}

/// The dot product of each of a few rows with each of many.
template <class T, class Stored>
HWY_NOINLINE void dot_rows(Matrix<T> few, int64_t few_count, Matrix<Stored> many,
                           int64_t many_count, int64_t depth, Destination<T> to, bool many_down) {
  // The streams lie far apart, so that each runs on from one row into the next.
  const int64_t groups = ceil_div(many_count, kDotStreams);
  const int64_t row_bytes = depth * int64_t{sizeof(Stored)};
  constexpr int64_t kAhead = 768;
  const auto ahead =
      static_cast<size_t>(many.row_step == depth ? kAhead
                                                 : ceil_div(kAhead, row_bytes) * many.row_step *
                                                       int64_t{sizeof(Stored)});
  for (int64_t group = 0; group < groups; ++group) {
    const Stored* streams[kDotStreams];
    for (int s = 0; s < kDotStreams; ++s) {
      streams[s] = many.from(std::min(group + s * groups, many_count - 1), 0).data;
    }
    for (int64_t first = 0, count = 0; first < few_count; first += count) {
      count = few_count - first == 4 ? 2 : std::min<int64_t>(3, few_count - first);
      if (!kUnrollsProducts) count = 1;
      T dots[3 * kDotStreams];
      if (!kUnrollsProducts || count == 1) {
        dot_tile<1>(dots, few.from(first, 0), streams, depth, ahead);
      } else if (count == 2) {
        dot_tile<2>(dots, few.from(first, 0), streams, depth, ahead);
      } else {
        dot_tile<3>(dots, few.from(first, 0), streams, depth, ahead);
      }
      for (int64_t f = 0; f < count; ++f) {
        for (int64_t s = 0, at = group; s < kDotStreams && at < many_count; ++s, at += groups) {
          const int64_t other = first + f;
          to.store(many_down ? at : other, many_down ? other : at, dots[f * kDotStreams + s]);
        }
      }
    }
  }
}

template <class T>
void by_dots(const Product<T>& p) {
  const bool many_down = p.a.column_step == 1 && (p.rows > p.columns || p.b.row_step != 1);
  const AnyMatrix many = many_down ? p.a : p.b.transposed();
  const AnyMatrix few = many_down ? p.b.transposed() : p.a;
  const int64_t few_count = many_down ? p.columns : p.rows;
  const int64_t block = even_part(p.depth, kDotBlock<T>, kLanes<T>);
  std::optional<Scratch<T>> space;
  if (few.dtype != dtype_of<T> || few.column_step != 1) space.emplace(few_count * 2 * block);
  for (int64_t k = 0, depth = 0; k < p.depth; k += depth) {
    // The last block takes any rest that is shorter than a vector.
    depth = p.depth - k < block + kLanes<T> ? p.depth - k : block;
    const Matrix<T> rows =
        as_plain_rows(few.from(0, k), few_count, depth, space ? space->data() : nullptr);
    visit_stored<T>(many.from(0, k), [&](auto stored) HWY_ATTR {
      dot_rows(rows, few_count, stored, many_down ? p.rows : p.columns, depth, destination_of(p, k),
               many_down);
    });
  }
}

template <class T>
void one_dot(const Product<T>& p) {
  constexpr int64_t kBlock = 2048;
  alignas(kCacheLine) T space[2][kBlock];
  double total = 0;
  for (int64_t k = 0; k < p.depth; k += kBlock) {
    const int64_t depth = std::min(kBlock, p.depth - k);
    total += dot_row(as_plain_rows(p.a.from(0, k), 1, depth, space[0]).data,
                     as_plain_rows(p.b.from(k, 0).transposed(), 1, depth, space[1]).data, depth);
  }
  destination_of(p, 0).store(0, 0, static_cast<T>(total));
}

template <class T>
void series_of_dots(const Product<T>& p, const Series& series) {
  visit_stored<T>(p.a, [&](auto a) HWY_ATTR {
    const auto* b = reinterpret_cast<decltype(a.data)>(p.b.data);
    for (int64_t item = 0; item < series.count; ++item) {
      const auto *left = a.data + item * series.a_step, *right = b + item * series.b_step;
      p.out[item] = sum_lanes<T>(p.depth, [=](auto d, int64_t i, auto sum) HWY_ATTR {
        return hn::MulAdd(load_widened(d, left + i), load_widened(d, right + i), sum);
      });
    }
  });
}

/// Adds a [Rows, Depth] times b [Depth, columns] to contiguous sums.
template <int Rows, int Depth, class T, class Stored>
HWY_INLINE void add_scaled_rows(T* sums, Matrix<T> a, Matrix<Stored> b, int64_t columns) {
  T left[Rows][Depth];
  TAPEGRAD_UNROLL for (int r = 0; r < Rows; ++r) {
    TAPEGRAD_UNROLL for (int k = 0; k < Depth; ++k) left[r][k] = a.data[r * a.row_step + k];
  }
  const auto add = [&](auto d, int64_t i) HWY_ATTR {
    hn::Vec<decltype(d)> sum[Rows];
    TAPEGRAD_UNROLL for (int r = 0; r < Rows; ++r) sum[r] = hn::LoadU(d, sums + r * columns + i);
    TAPEGRAD_UNROLL for (int k = 0; k < Depth; ++k) {
      const auto right = load_widened(d, b.data + k * b.row_step + i);
      TAPEGRAD_UNROLL for (int r = 0; r < Rows; ++r) {
        sum[r] = hn::MulAdd(hn::Set(d, left[r][k]), right, sum[r]);
      }
    }
    TAPEGRAD_UNROLL for (int r = 0; r < Rows; ++r) hn::StoreU(sum[r], d, sums + r * columns + i);
  };
  const size_t ahead = static_cast<size_t>(Depth * b.row_step) * sizeof(Stored);
  int64_t i = 0;
  for (; kUnrollsProducts && i + 2 * kLanes<T> <= columns; i += 2 * kLanes<T>) {
    TAPEGRAD_UNROLL for (int k = 0; k < Depth; ++k) prefetch_at(b.data + k * b.row_step + i, ahead);
    add(Full<T>(), i);
    add(Full<T>(), i + kLanes<T>);
  }
  for (; i + kLanes<T> <= columns; i += kLanes<T>) add(Full<T>(), i);
#pragma GCC unroll 1
  for (; i < columns; ++i) add(Single<T>(), i);
}

template <class T, class Stored>
HWY_NOINLINE void stream_rows(T* sums, Matrix<T> a, int64_t rows, Matrix<Stored> b, int64_t depth,
                              int64_t columns) {
  constexpr int kRun = 4;
  int64_t k = 0;
  for (; kUnrollsProducts && k + kRun <= depth; k += kRun) {
    int64_t r = 0;
    for (; r + 2 <= rows; r += 2) {
      add_scaled_rows<2, kRun>(sums + r * columns, a.from(r, k), b.from(k, 0), columns);
    }
    if (r < rows) add_scaled_rows<1, kRun>(sums + r * columns, a.from(r, k), b.from(k, 0), columns);
  }
  for (; k < depth; ++k) {
    for (int64_t r = 0; r < rows; ++r) {
      add_scaled_rows<1, 1>(sums + r * columns, a.from(r, k), b.from(k, 0), columns);
    }
  }
}

/// b is read in order, and the partial sums stay in the first-level cache.
template <class T>
void by_rows(const Product<T>& p) {
  constexpr int64_t kSums = int64_t{16} * 1024 / sizeof(T);
  alignas(kCacheLine) T sums[kSums];
  T space[kMostStreamedRows * kDepthBlock];
  const int64_t chunk = even_part(p.columns, kSums / p.rows & -kLanes<T>, kLanes<T>);
  for (int64_t column = 0; column < p.columns; column += chunk) {
    const int64_t columns = std::min(chunk, p.columns - column);
    for (int64_t k = 0; k < p.depth; k += kDepthBlock) {
      const int64_t depth = std::min(kDepthBlock, p.depth - k);
      const Matrix<T> a = as_plain_rows(p.a.from(0, k), p.rows, depth, space);
      std::fill_n(sums, p.rows * columns, T{0});
      visit_stored<T>(p.b.from(k, column),
                      [&](auto b) HWY_ATTR { stream_rows(sums, a, p.rows, b, depth, columns); });
      store_sums(sums, columns, p.rows, columns, destination_of(p, k).from(0, column));
    }
  }
}

/// Tiles of four rows and two vectors, which overlap where the matrix ends. So there are no tails.
template <size_t Width, class T>
HWY_NOINLINE void small_products(const Product<T>& p, const Series& series) {
  constexpr int kRows = 4;
  constexpr auto kWidth = static_cast<int64_t>(Width);
  const hn::CappedTag<T, Width> d;
  const int64_t rows = p.rows, columns = p.columns, depth = p.depth, out_step = p.out_row_step;
  const Matrix<T> first_a = p.a.template as<T>();
  const Matrix<T> first_b = p.b.template as<T>();
  T space[kSmallSide * kSmallSide];
  for (int64_t item = 0; item < series.count; ++item) {
    const T* a = first_a.data + item * series.a_step;
    Matrix<T> b{first_b.data + item * series.b_step, first_b.row_step, first_b.column_step};
    if (b.column_step != 1 && columns > 1) {
      copy_matrix(space, columns, b, depth, columns);
      b = {space, columns, 1};
    }
    T* out = p.out + item * rows * out_step;
    for (int64_t row = 0; row < rows; row += kRows) {
      for (int64_t column = 0; column < columns; column += 2 * kWidth) {
        const int64_t across[] = {std::min(column, columns - kWidth),
                                  std::min(column + kWidth, columns - kWidth)};
        int64_t down[kRows];
        hn::Vec<decltype(d)> sums[kRows][2];
        TAPEGRAD_UNROLL for (int r = 0; r < kRows; ++r) {
          down[r] = std::min(row + r, rows - 1);
          sums[r][0] = sums[r][1] = hn::Zero(d);
        }
        for (int64_t k = 0; k < depth; ++k) {
          TAPEGRAD_UNROLL for (int r = 0; r < kRows; ++r) {
            const auto left = hn::Set(d, a[down[r] * first_a.row_step + k * first_a.column_step]);
            TAPEGRAD_UNROLL for (int v = 0; v < 2; ++v) {
              const auto right = hn::LoadU(d, b.data + k * b.row_step + across[v]);
              sums[r][v] = hn::MulAdd(left, right, sums[r][v]);
            }
          }
        }
        const T* bias = p.bias;
        TAPEGRAD_UNROLL for (int r = 0; r < kRows; ++r) {
          TAPEGRAD_UNROLL for (int v = 0; v < 2; ++v) {
            if (bias != nullptr) sums[r][v] = hn::Add(sums[r][v], hn::LoadU(d, bias + across[v]));
            hn::StoreU(sums[r][v], d, out + down[r] * out_step + across[v]);
          }
        }
      }
    }
  }
}

template <class T>
void by_outer_rows(const Product<T>& p) {
  const Matrix<T> a = p.a.template as<T>();
  const T* b = p.b.template as<T>().data;
  const int64_t columns = p.columns;
  for (int64_t row = 0; row < p.rows; ++row) {
    const T factor = a.data[row * a.row_step];
    T* out = p.out + row * p.out_row_step;
    const auto scale = [&](auto d, int64_t i) HWY_ATTR {
      // Like every sum it starts from zero, which settles the sign of a zero.
      hn::StoreU(hn::MulAdd(hn::Set(d, factor), hn::LoadU(d, b + i), hn::Zero(d)), d, out + i);
    };
    int64_t i = 0;
    for (; i + kLanes<T> <= columns; i += kLanes<T>) scale(Full<T>(), i);
    if (i < columns && i > 0) {
      scale(Full<T>(), columns - kLanes<T>);
      continue;
    }
#pragma GCC unroll 1
    for (; i < columns; ++i) scale(Single<T>(), i);
  }
}

/// Picks the narrowest vector of which two cover the columns.
template <class T, size_t Width = 1>
void by_small_tiles(const Product<T>& p, const Series& series) {
  if constexpr (2 * Width < kSmallSide && Width < kLanes<T>) {
    if (p.columns > int64_t{2 * Width}) return by_small_tiles<T, 2 * Width>(p, series);
  }
  small_products<Width>(p, series);
}

template <class T>
SkinnyKernels<T> skinny_kernels() {
  return {by_dots<T>,       one_dot<T>,        by_rows<T>,
          by_outer_rows<T>, by_small_tiles<T>, series_of_dots<T>};
}

void list_skinny_kernels(SkinnyKernels<float>* narrow, SkinnyKernels<double>* wide) {
  if (narrow != nullptr) *narrow = skinny_kernels<float>();
  if (wide != nullptr) *wide = skinny_kernels<double>();
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(list_skinny_kernels);
TAPEGRAD_DEFINE_BEST(SkinnyKernels, list_skinny_kernels);

}  // namespace tapegrad::kernels
#endif
