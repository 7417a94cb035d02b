// Compiled once for each instruction set: include it after <hwy/highway.h>.
#if defined(TAPEGRAD_COPY_MATRIX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_COPY_MATRIX_INL_H
#undef TAPEGRAD_COPY_MATRIX_INL_H
#else
#define TAPEGRAD_COPY_MATRIX_INL_H
#endif

#include "ops/src/common/rows-inl.h"
#include "ops/src/linalg/kernels/gemm.h"
#include "tensor/src/loops/half-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {

using tapegrad::HWY_NAMESPACE::load_widened;

/// The address may lie beyond the array, where a pointer must not be moved.
HWY_INLINE void prefetch_at(const void* base, size_t bytes_on) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + bytes_on));
}

/// Calls `visit(matrix)` with the typed form of m, which holds T or, for float, a 16-bit type.
template <class T, class Visit>
HWY_INLINE void visit_stored(const AnyMatrix& m, Visit visit) {
  if constexpr (sizeof(T) == sizeof(float)) {
    if (m.dtype == DType::BFloat16) return visit(m.as<BFloat16>());
    if (m.dtype == DType::Float16) return visit(m.as<Float16>());
  }
  visit(m.as<T>());
}

template <class T, class Stored>
HWY_INLINE void copy_lanes(T* to, const Stored* from, int64_t count) {
  const auto move = [=](auto d, int64_t i)
                        HWY_ATTR { hn::StoreU(load_widened(d, from + i), d, to + i); };
  if (count < kLanes<T>) return for_lanes<T>(count, move);
  // The last vector overlaps the one before, so there is no tail.
  for (int64_t i = 0; i + kLanes<T> < count; i += kLanes<T>) move(Full<T>(), i);
  move(Full<T>(), count - kLanes<T>);
}

#if HWY_TARGET != HWY_SCALAR

/// Vectors shuffle cheaply only within 16 bytes, which hold this many elements.
template <class T>
inline constexpr int64_t kSquare = 16 / sizeof(T);

/// A vector made of runs of 16 bytes that lie `step` elements apart.
template <class D, class Stored>
HWY_INLINE hn::Vec<D> load_runs(D d, const Stored* from, int64_t step) {
  constexpr auto kRuns = static_cast<int64_t>(hn::MaxLanes(D())) / kSquare<hn::TFromD<D>>;
  if constexpr (kRuns == 1) {
    return load_widened(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_runs(half, from + kRuns / 2 * step, step),
                       load_runs(half, from, step));
  }
}

/// Transposes kLanes source rows of kSquare elements into kSquare rows of kLanes.
template <class T, class Stored>
HWY_INLINE void transpose_lanes(T* to, int64_t to_step, const Stored* from, int64_t from_step) {
  constexpr int64_t kSide = kSquare<T>;
  const Full<T> d;
  hn::Vec<Full<T>> lines[kSide];
  TAPEGRAD_UNROLL for (int64_t i = 0; i < kSide; ++i) {
    lines[i] = load_runs(d, from + i * from_step, kSide * from_step);
  }
  TAPEGRAD_UNROLL for (int64_t round = 1; round < kSide; round *= 2) {
    hn::Vec<Full<T>> mixed[kSide];
    TAPEGRAD_UNROLL for (int64_t i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(d, lines[i], lines[i + kSide / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(d, lines[i], lines[i + kSide / 2]);
    }
    TAPEGRAD_UNROLL for (int64_t i = 0; i < kSide; ++i) lines[i] = mixed[i];
  }
  TAPEGRAD_UNROLL for (int64_t i = 0; i < kSide; ++i) hn::StoreU(lines[i], d, to + i * to_step);
}

#endif

template <class T, class Stored>
HWY_NOINLINE void copy_matrix(T* to, int64_t to_step, Matrix<Stored> from, int64_t rows,
                              int64_t columns) {
  if (from.column_step == 1) {
    for (int64_t row = 0; row < rows; ++row) {
      copy_lanes(to + row * to_step, from.from(row, 0).data, columns);
    }
    return;
  }
#if HWY_TARGET != HWY_SCALAR
  if (from.row_step == 1 && rows >= kSquare<T> && columns >= kLanes<T>) {
    constexpr int64_t kShare = kLanes<T> / 4;
    // The last piece in each direction overlaps the one before, so none is partial.
    for (int64_t j = 0; j < columns; j += kLanes<T>) {
      const int64_t column = HWY_MIN(j, columns - kLanes<T>);
      for (int64_t i = 0; i < rows; i += kSquare<T>) {
        const int64_t row = HWY_MIN(i, rows - kSquare<T>);
        // Too many short streams for the CPU to foresee. Each turn fetches a share of the next
        // ones.
        const int64_t share = column + kLanes<T> + i / kSquare<T> % 4 * kShare;
        TAPEGRAD_UNROLL for (int64_t s = 0; s < kShare; ++s) {
          prefetch_at(from.data + row,
                      static_cast<size_t>((share + s) * from.column_step) * sizeof(Stored));
        }
        transpose_lanes(to + row * to_step + column, to_step,
                        from.data + column * from.column_step + row, from.column_step);
      }
    }
    return;
  }
#endif
  const Single<T> one;
  for (int64_t row = 0; row < rows; ++row) {
    T* line = to + row * to_step;
    if (from.column_step == 0 && columns > 0) {
      const T value = hn::GetLane(load_widened(one, from.from(row, 0).data));
      for_lanes<T>(columns,
                   [=](auto d, int64_t i) HWY_ATTR { hn::StoreU(hn::Set(d, value), d, line + i); });
      continue;
    }
    for (int64_t column = 0; column < columns; ++column) {
      hn::StoreU(load_widened(one, from.from(row, column).data), one, line + column);
    }
  }
}

}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
