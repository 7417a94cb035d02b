// Internal interface, open to grad_ops/src/indexing/.
#pragma once

#include <tapegrad/indexing.h>

#include <cstdint>
#include <type_traits>

#include "tensor/src/core/raw.h"

namespace tapegrad::kernels {

/// Combines `values[r][j]` into `x[r][positions[r][j]]` by Mul, Mean, Amin or Amax. The tensors are
/// contiguous and not 16-bit floats, and all axes but the last are flattened into rows.
struct RowReduction {
  Reduce reduce;
  bool include_self;
  Tensor positions;

  bool gradient_uses_x(bool values_need_grad) const {
    return include_self && reduce != Reduce::Mean && (values_need_grad || reduce != Reduce::Mul);
  }
  bool gradient_uses_values(bool values_need_grad) const {
    return reduce != Reduce::Mean && (values_need_grad || include_self);
  }

  /// Calls `visit` with a typed pointer to the positions.
  template <class Visit>
  void visit_positions(const Visit& visit) const {
    if (positions.dtype() == DType::Int32) {
      visit(elements<const int32_t>(positions));
    } else {
      visit(elements<const int64_t>(positions));
    }
  }
};

Tensor reduce_rows(const RowReduction& reduction, const Tensor& x, const Tensor& values);

/// Scatters `values` into a row by maximum or minimum. NaN propagates.
template <class T, class Position>
void scatter_extremes(const RowReduction& reduction, T* row, const Position* positions,
                      const T* values, int64_t count) {
  if (!reduction.include_self) {
    for (int64_t j = 0; j < count; ++j) row[positions[j]] = values[j];
  }
  const auto scatter_with = [&](auto better_of) {
    for (int64_t j = 0; j < count; ++j) {
      T& extreme = row[positions[j]];
      extreme = better_of(values[j], extreme);
      if constexpr (std::is_floating_point_v<T>) {
        if (__builtin_isnan(values[j])) [[unlikely]] {
          extreme = values[j];
        }
      }
    }
  };
  if (reduction.reduce == Reduce::Amax) {
    scatter_with([](T value, T extreme) { return value > extreme ? value : extreme; });
  } else {
    scatter_with([](T value, T extreme) { return value < extreme ? value : extreme; });
  }
}

}  // namespace tapegrad::kernels
