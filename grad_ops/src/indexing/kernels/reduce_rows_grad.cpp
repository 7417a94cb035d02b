#include "grad_ops/src/indexing/kernels/reduce_rows_grad.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "ops/src/common/long_double.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

template <class T>
T conjugate(T value) {
  if constexpr (!std::is_floating_point_v<T>) {
    return std::conj(value);
  } else {
    return value;
  }
}

/// One row's backward. `x_grad` starts as a copy of `out_grad`. `work` and `counts` are as wide as
/// the row. They are initialised in full, since the hardware prefetches a sequential pass.
template <class T, class Position>
struct Row {
  using Real = decltype(std::abs(T{}));

  const RowReduction& reduction;
  int64_t width;
  int64_t count;
  const Position* positions;
  const T* x;
  const T* values;
  const T* out_grad;
  T* x_grad;
  T* values_grad;
  T* work;
  Position* counts;

  void clear_addressed() const {
    for (int64_t j = 0; j < count; ++j) x_grad[positions[j]] = T{};
  }

  /// Each factor's gradient is a prefix product, from a forward pass, times a suffix product, from
  /// a reverse one.
  void products() const {
    if (reduction.include_self && x != nullptr) {
      std::transform(x, x + width, work, conjugate<T>);
    } else {
      std::fill_n(work, width, T{1});
    }
    for (int64_t j = 0; j < count; ++j) {
      values_grad[j] = work[positions[j]];
      work[positions[j]] *= conjugate(values[j]);
    }
    for (int64_t j = count - 1; j >= 0; --j) {
      values_grad[j] *= x_grad[positions[j]];
      x_grad[positions[j]] *= conjugate(values[j]);
    }
  }

  void means() const {
    const Real self = reduction.include_self ? 1 : 0;
    std::fill_n(counts, width, 0);
    for (int64_t j = 0; j < count; ++j) ++counts[positions[j]];
    for (int64_t j = 0; j < count; ++j) {
      const Position position = positions[j];
      values_grad[j] = x_grad[position] =
          out_grad[position] / (static_cast<Real>(counts[position]) + self);
    }
  }

  void extremes() const {
    const bool has_self = reduction.include_self;
    std::fill_n(counts, width, 0);
    if (has_self) std::copy_n(x, width, work);
    scatter_extremes(reduction, work, positions, values, count);
    // A NaN can only be among the reduced elements if the result is NaN. No branches: ties are
    // random.
    const auto ties = [](T value, T extreme) {
      return int{value == extreme} | int{std::isnan(value)};
    };
    for (int64_t j = 0; j < count; ++j) counts[positions[j]] += ties(values[j], work[positions[j]]);
    for (int64_t j = 0; j < count; ++j) {
      const Position position = positions[j];
      const int self_ties = has_self ? ties(x[position], work[position]) : 0;
      const T shares[2] = {0, out_grad[position] / (static_cast<T>(counts[position]) + self_ties)};
      values_grad[j] = shares[ties(values[j], work[position])];
      x_grad[position] = shares[self_ties];
    }
  }

  void run() const {
    if (reduction.reduce == Reduce::Mean) {
      means();
    } else if (values == nullptr) {
      std::fill_n(values_grad, count, T{});
    } else if (reduction.reduce == Reduce::Mul) {
      products();
    } else if constexpr (std::is_floating_point_v<T>) {
      extremes();
    }
    if (!reduction.include_self) clear_addressed();
  }
};

template <class T, class Position>
void run_rows(const RowReduction& reduction, const Position* positions, const Tensor& x,
              const Tensor& values, const Tensor& out_grad, const WriteGrads& grads) {
  const int64_t width = out_grad.size(-1);
  const int64_t count = reduction.positions.size(-1);
  const double cost = 0.2 * static_cast<double>(width) + 4.0 * static_cast<double>(count);
  split_work(out_grad.numel() / width, cost, [&](int64_t first, int64_t last) {
    const Scratch<T> work(width);
    const Scratch<Position> counts(width);
    const auto row_of = [](const Tensor& t, int64_t r) {
      return t.defined() ? elements<T>(t) + r * t.size(-1) : nullptr;
    };
    const auto quick = [&](int64_t r) {
      std::copy_n(row_of(out_grad, r), width, row_of(grads.x_grad, r));
      Row<T, Position>{reduction,
                       width,
                       count,
                       positions + r * count,
                       row_of(x, r),
                       row_of(values, r),
                       row_of(out_grad, r),
                       row_of(grads.x_grad, r),
                       row_of(grads.values_grad, r),
                       work.data(),
                       counts.data()}
          .run();
    };
    compute_rows(first, last, quick, [&](int64_t r) {
      // Only products have intermediates.
      if (reduction.reduce != Reduce::Mul) return;
      const ExtendedRow<T> own(row_of(x, r), width);
      const ExtendedRow<T> factors(row_of(values, r), count);
      const ExtendedRow<T> x_grad(row_of(out_grad, r), width);
      const ExtendedRow<T> values_grad(nullptr, count);
      const ExtendedRow<T> prefixes(nullptr, width);
      Row<Extended<T>, Position>{reduction,
                                 width,
                                 count,
                                 positions + r * count,
                                 x.defined() ? own.data() : nullptr,
                                 factors.data(),
                                 nullptr,
                                 x_grad.data(),
                                 values_grad.data(),
                                 prefixes.data(),
                                 nullptr}
          .run();
      x_grad.store(row_of(grads.x_grad, r));
      values_grad.store(row_of(grads.values_grad, r));
    });
  });
}

}  // namespace

WriteGrads reduce_rows_grad(const RowReduction& reduction, const Tensor& x, const Tensor& values,
                            const Tensor& out_grad) {
  WriteGrads grads{allocate(out_grad.shape(), out_grad.dtype()),
                   allocate(reduction.positions.shape(), out_grad.dtype())};
  if (out_grad.numel() == 0) return grads;
  visit_dtype(out_grad.dtype(), [&]<class T>() {
    if constexpr (is_differentiable(dtype_of<T>) && !kIsHalf<T>) {
      reduction.visit_positions([&](const auto* positions) {
        run_rows<T>(reduction, positions, x, values, out_grad, grads);
      });
    }
  });
  return grads;
}

}  // namespace tapegrad::kernels
