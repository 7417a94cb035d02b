// Products are rounded before they are added, as in the plain loops of elimination.cpp. Fused, they
// would leave a tiny pivot instead of the zero that reveals a singular matrix of whole numbers.
#include <algorithm>
#include <complex>
#include <tuple>

#include "ops/src/linalg/kernels/elimination.h"
#include "ops/src/linalg/kernels/small_batches.h"
#include "tensor/src/loops/simd.h"
#include "tensor/src/memory/allocator.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/linalg/kernels/small_batches_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/linalg/kernels/numbers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kMatrixLanes = kLanes<double>;

/// A matrix in each lane. It does not own its memory.
template <class T>
struct LaneMatrix {
  static constexpr int64_t kElement = Numbers<T>::kParts * kMatrixLanes;

  double* data;
  int64_t row_step;
  int64_t column_step = kElement;

  HWY_INLINE Numbers<T> operator()(int64_t i, int64_t j) const {
    return Numbers<T>::load(data + i * row_step + j * column_step, kMatrixLanes);
  }
  HWY_INLINE void set(int64_t i, int64_t j, const Numbers<T>& x) const {
    x.store(data + i * row_step + j * column_step, kMatrixLanes);
  }
  HWY_INLINE LaneMatrix transposed() const { return {data, column_step, row_step}; }
};

/// The memory of a LaneMatrix, and its way to and from contiguous matrices.
template <class T>
class LaneSpace {
 public:
  LaneSpace(int64_t rows, int64_t columns)
      : columns_(columns),
        size_(rows * columns * Numbers<T>::kParts),
        space_(size_ * kMatrixLanes) {}

  LaneMatrix<T> load(const T* from, int64_t count) const {
    if (count < kMatrixLanes) std::fill_n(space_.data(), size_ * kMatrixLanes, 1);
    copy_(space_.data(), kMatrixLanes, {reinterpret_cast<const double*>(from), 1, size_}, size_,
          count);
    return {space_.data(), columns_ * LaneMatrix<T>::kElement};
  }

  void store(T* to, int64_t count) const {
    copy_(reinterpret_cast<double*>(to), size_, {space_.data(), 1, kMatrixLanes}, count, size_);
  }

 private:
  int64_t columns_;
  int64_t size_;
  Scratch<double> space_;
  decltype(GemmKernels<double>::copy_matrix) copy_ = GemmKernels<double>::best().copy_matrix;
};

/// `x` less the first `depth` terms of row i of a times column j of b.
template <bool ConjugateB = false, class T>
HWY_INLINE Numbers<T> less_dot(Numbers<T> x, LaneMatrix<T> a, int64_t i, LaneMatrix<T> b, int64_t j,
                               int64_t depth) {
  for (int64_t k = 0; k < depth; ++k)
    x = x - a(i, k) * (ConjugateB ? b(k, j).conjugate() : b(k, j));
  return x;
}

/// In each lane, swaps row i with the one that `others` names, which is not above it.
template <class T>
void swap_lane_rows(LaneMatrix<T> a, int64_t rows, int64_t columns, int64_t i,
                    hn::Vec<Full<double>> others) {
  const Full<double> d;
  double listed[kMatrixLanes];
  hn::StoreU(others, d, listed);
  // One pass for each row below, or for each lane if those are fewer.
  const bool by_row = rows - i - 1 <= kMatrixLanes;
  for (int64_t pass = 0; pass < std::min(rows - i - 1, kMatrixLanes); ++pass) {
    const int64_t other = by_row ? i + 1 + pass : static_cast<int64_t>(listed[pass]);
    const auto chosen = hn::Eq(by_row ? others : hn::Iota(d, 0),
                               hn::Set(d, static_cast<double>(by_row ? other : pass)));
    for (int64_t j = 0; j < columns; ++j) {
      const Numbers<T> upper = a(i, j);
      const Numbers<T> lower = a(other, j);
      a.set(i, j, Numbers<T>::choose(chosen, lower, upper));
      a.set(other, j, Numbers<T>::choose(chosen, upper, lower));
    }
  }
}

template <class T>
void lu_in_lanes(T* matrices, int32_t* pivots, int64_t n, int64_t count) {
  const Full<double> d;
  const LaneSpace<T> space(n, n);
  for (int64_t at = 0; at < count; at += kMatrixLanes) {
    const int64_t used = std::min(kMatrixLanes, count - at);
    const LaneMatrix<T> a = space.load(matrices + at * n * n, used);
    for (int64_t j = 0; j < n; ++j) {
      auto best = hn::Set(d, static_cast<double>(j));
      auto largest = hn::Set(d, -1);
      for (int64_t i = j; i < n; ++i) {
        const Numbers<T> x = less_dot(a(i, j), a, i, a, j, j);
        a.set(i, j, x);
        const auto wins = hn::Gt(x.size(), largest);
        best = hn::IfThenElse(wins, hn::Set(d, static_cast<double>(i)), best);
        largest = hn::IfThenElse(wins, x.size(), largest);
      }
      double listed[kMatrixLanes];
      hn::StoreU(best, d, listed);
      for (int64_t lane = 0; lane < used; ++lane) {
        pivots[(at + lane) * n + j] = static_cast<int32_t>(listed[lane]);
      }
      swap_lane_rows(a, n, n, j, best);
      // Below a zero pivot there are only zeros, which stay.
      const Numbers<T> pivot =
          Numbers<T>::choose(hn::Eq(largest, hn::Zero(d)), Numbers<T>::repeated(1), a(j, j));
      for (int64_t i = j + 1; i < n; ++i) {
        if constexpr (std::is_floating_point_v<T>) {
          a.set(i, j, a(i, j).over(pivot.parts[0]));
        } else {
          a.set(i, j, (a(i, j) * pivot.conjugate()).over(pivot.norm()));
        }
        a.set(j, i, less_dot(a(j, i), a, j, a, i, j));
      }
    }
    space.store(matrices + at * n * n, used);
  }
}

template <class T>
void substitute_in_lanes(LaneMatrix<T> t, bool upper, bool unit, LaneMatrix<T> b, int64_t n,
                         int64_t columns) {
  if (upper) {
    // Read backwards, it is a lower triangle.
    t = {t.data + (n - 1) * (t.row_step + t.column_step), -t.row_step, -t.column_step};
    b = {b.data + (n - 1) * b.row_step, -b.row_step};
  }
  for (int64_t i = unit ? 1 : 0; i < n; ++i) {
    const Numbers<T> pivot = t(i, i);
    for (int64_t j = 0; j < columns; ++j) {
      const Numbers<T> x = less_dot(b(i, j), t, i, b, j, i);
      if constexpr (std::is_floating_point_v<T>) {
        b.set(i, j, unit ? x : x.over(pivot.parts[0]));
      } else {
        b.set(i, j, unit ? x : x * pivot.conjugate().over(pivot.norm()));
      }
    }
  }
}

template <class T>
void solve_in_lanes(const T* factors, const int32_t* pivots, bool adjoint, T* sides, int64_t n,
                    int64_t columns, int64_t count) {
  const LaneSpace<T> factor_space(n, n);
  const LaneSpace<T> side_space(n, columns);
  for (int64_t at = 0; at < count; at += kMatrixLanes) {
    const int64_t used = std::min(kMatrixLanes, count - at);
    const LaneMatrix<T> lu = factor_space.load(factors + at * n * n, used);
    const LaneMatrix<T> b = side_space.load(sides + at * n * columns, used);
    const auto swap_row = [&](int64_t i) HWY_ATTR {
      double others[kMatrixLanes];
      for (int64_t lane = 0; lane < kMatrixLanes; ++lane) {
        others[lane] = pivots[(at + std::min(lane, used - 1)) * n + i];
      }
      swap_lane_rows(b, n, columns, i, hn::LoadU(Full<double>(), others));
    };
    for (int64_t i = 0; !std::is_floating_point_v<T> && adjoint && i < n * n; ++i) {
      lu.set(0, i, lu(0, i).conjugate());
    }
    for (int64_t i = 0; !adjoint && i + 1 < n; ++i) swap_row(i);
    const LaneMatrix<T> triangles = adjoint ? lu.transposed() : lu;
    substitute_in_lanes(triangles, false, !adjoint, b, n, columns);
    substitute_in_lanes(triangles, true, adjoint, b, n, columns);
    for (int64_t i = n - 2; adjoint && i >= 0; --i) swap_row(i);
    side_space.store(sides + at * n * columns, used);
  }
}

template <class T>
int64_t cholesky_in_lanes(T* matrices, int64_t n, int64_t count) {
  const Full<double> d;
  const LaneSpace<T> space(n, n);
  for (int64_t at = 0; at < count; at += kMatrixLanes) {
    const int64_t used = std::min(kMatrixLanes, count - at);
    const LaneMatrix<T> a = space.load(matrices + at * n * n, used);
    auto positive = hn::FirstN(d, kMatrixLanes);
    for (int64_t j = 0; j < n; ++j) {
      const auto square = less_dot<true>(a(j, j), a, j, a.transposed(), j, j).parts[0];
      positive = hn::And(positive, hn::Gt(square, hn::Zero(d)));
      const auto root = hn::Sqrt(square);
      a.set(j, j, Numbers<T>::of_real(root));
      for (int64_t i = j + 1; i < n; ++i) {
        const Numbers<T> mean = Numbers<T>::repeated(0.5) * (a(i, j) + a(j, i).conjugate());
        a.set(i, j, less_dot<true>(mean, a, i, a.transposed(), j, j).over(root));
        a.set(j, i, Numbers<T>());
      }
    }
    const int64_t failed = hn::FindFirstTrue(d, hn::Not(positive));
    if (failed >= 0 && failed < used) return at + failed;
    space.store(matrices + at * n * n, used);
  }
  return count;
}

template <class... T>
constexpr std::tuple<SmallBatchKernels<T>...> kSmallBatchKernelsOf{
    {lu_in_lanes<T>, solve_in_lanes<T>, cholesky_in_lanes<T>}...};

const auto* list_small_batch_kernels() {
  return &kSmallBatchKernelsOf<double, std::complex<double>>;
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(list_small_batch_kernels);

template <class T>
SmallBatchKernels<T> best_small_batch_kernels() {
  return std::get<SmallBatchKernels<T>>(*TAPEGRAD_DISPATCH(list_small_batch_kernels)());
}

template SmallBatchKernels<double> best_small_batch_kernels();
template SmallBatchKernels<std::complex<double>> best_small_batch_kernels();

}  // namespace tapegrad::kernels
#endif
