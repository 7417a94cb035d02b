#include "ops/src/reductions/kernels/slices.h"

#include <atomic>
#include <bit>
#include <cmath>
#include <utility>

#include "ops/src/common/float_arrays.h"
#include "ops/src/common/long_double.h"
#include "ops/src/reductions/kernels/reduce.h"

namespace tapegrad::kernels {
namespace {

/// x, perhaps with its axes moved, and its slices along `axes`.
std::pair<Tensor, Slices> sliced_along(const Tensor& x, AxisSet axes) {
  if (const auto range = range_of(axes, x.ndim())) {
    return {x, slices_of(x.shape(), range->first, range->last)};
  }
  int64_t kept = 0;
  for (int64_t axis = 0; axis < x.ndim(); ++axis) kept += axes.contains(axis) ? 0 : 1;
  const Tensor moved = alias(x, permuted(layout_of(x), reduced_axes_last(x.ndim(), axes)));
  return {moved, slices_of(moved.shape(), kept, x.ndim())};
}

template <class T>
void find_extreme_floats(int64_t* out, const Tensor& x, Slices slices, bool largest) {
  struct Winner {
    T value;
    int64_t position;
  };
  const auto table = SliceKernels<T>::best();
  const Bands bands(x, slices, dtype_of<T>, Bands::Cut::Pieces);
  const int64_t count = slices.count();
  const int64_t pieces = bands.pieces();
  const Scratch<Winner> winners(pieces > 1 ? pieces * count : 1);
  bands.run<T>({}, {}, 0.05 * sizeof(T), [&](const Band<T>& band) {
    T offsets[BandShape::kMostSlices];
    (largest ? table.find_largest : table.find_smallest)(band, offsets);
    const int shift = std::countr_zero(static_cast<uint64_t>(band.width));
    for (int64_t i = 0; i < band.count; ++i) {
      const int64_t position = static_cast<int64_t>(offsets[i]) >> shift;
      if (pieces == 1) {
        out[band.first + i] = position;
      } else {
        const T value = band.x[band.offset(i, position)];
        winners[band.piece * count + band.first + i] = {largest ? value : -value,
                                                        band.start + position};
      }
    }
  });
  for (int64_t slice = 0; pieces > 1 && slice < count; ++slice) {
    Winner best = winners[slice];
    for (int64_t i = slice + count; i < pieces * count && !std::isnan(best.value); i += count) {
      if (!(winners[i].value <= best.value)) best = winners[i];
    }
    out[slice] = best.position;
  }
}

void find_extreme_int64s(int64_t* out, const int64_t* x, Slices slices, bool largest) {
  // Complements are in the opposite order.
  const int64_t flip = largest ? 0 : -1;
  const int64_t inner = slices.inner;
  split_work(slices.count(), static_cast<double>(slices.length), [=](int64_t at, int64_t last) {
    for (; at < last; ++at) {
      const int64_t* slice = x + (at - at % inner) * slices.length + at % inner;
      int64_t best = slice[0] ^ flip;
      int64_t found = 0;
      for (int64_t i = 1; i < slices.length; ++i) {
        const int64_t value = slice[i * inner] ^ flip;
        found = value > best ? i : found;
        best = std::max(best, value);
      }
      out[at] = found;
    }
  });
}

}  // namespace

std::optional<AxisRange> range_of(AxisSet axes, int64_t rank, bool reduced) {
  int64_t count = 0;
  int64_t last = rank;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (axes.contains(axis) != reduced) continue;
    if (count++ > 0 && last != axis) return std::nullopt;
    last = axis + 1;
  }
  return AxisRange{last - count, last};
}

Shape reduced_axes_last(int64_t rank, AxisSet axes) {
  Shape order;
  for (const bool reduced : {false, true}) {
    for (int64_t axis = 0; axis < rank; ++axis) {
      if (axes.contains(axis) == reduced) order.push_back(axis);
    }
  }
  return order;
}

void find_extreme(const Tensor& out, const Tensor& x, AxisSet axes, bool largest) {
  if (out.numel() == 0) return;
  auto* positions = elements<int64_t>(out);
  const auto [values, slices] = sliced_along(x, axes);
  const DType dtype = x.dtype();
  if (dtype == DType::Int64) {
    find_extreme_int64s(positions, elements<int64_t>(as_contiguous(values)), slices, largest);
  } else if (dtype == DType::Float64 || dtype == DType::Int32) {
    find_extreme_floats<double>(positions, values, slices, largest);
  } else {
    find_extreme_floats<float>(positions, values, slices, largest);
  }
}

std::optional<SplitProducts> split_products(const Tensor& x, AxisSet axes, DType dtype) {
  const auto [factors, slices] = sliced_along(x, axes);
  const Bands bands(factors, slices, dtype, Bands::Cut::Pieces);
  const Shape shape{bands.pieces(), slices.count()};
  SplitProducts parts{allocate(shape, dtype), allocate(shape, dtype)};
  std::atomic<bool> in_range = true;
  visit_float(dtype, [&]<class T>() {
    const auto kernel = SliceKernels<T>::best().multiply;
    T* values = elements<T>(parts.values);
    T* exponents = elements<T>(parts.exponents);
    bands.run<T>({}, {}, 0.02 * sizeof(T), [&](const Band<T>& band) {
      const int64_t at = band.piece * shape[1] + band.first;
      if (!stays_in_range([&] { kernel(band, values + at, exponents + at); })) in_range = false;
    });
  });
  if (!in_range) return std::nullopt;
  if (bands.pieces() == 1) return parts;
  const AxisSet pieces(0, shape);
  std::optional<SplitProducts> whole = split_products(parts.values, pieces, dtype);
  if (!whole) return std::nullopt;
  // Float32 cannot hold every partial sum of the exponents.
  const Tensor sums = allocate({shape[1]}, DType::Float64);
  reduce_axes(sums, parts.exponents, pieces, ReduceOp::Sum);
  visit_float(dtype, [&]<class T>() {
    T* exponents = elements<T>(whole->exponents);
    const double* earlier = elements<double>(sums);
    for (int64_t i = 0; i < shape[1]; ++i) exponents[i] = static_cast<T>(exponents[i] + earlier[i]);
  });
  return whole;
}

bool multiply_slices(const Tensor& out, const Tensor& x, AxisSet axes) {
  const std::optional<SplitProducts> products = split_products(x, axes, out.dtype());
  if (!products) return false;
  visit_float(out.dtype(), [&]<class T>() {
    const auto kernel = SliceKernels<T>::best().apply_exponents;
    T* to = elements<T>(out);
    const T* values = elements<T>(products->values);
    const T* exponents = elements<T>(products->exponents);
    split_work(out.numel(), 0.4, [=](int64_t first, int64_t last) {
      kernel(to + first, values + first, exponents + first, last - first);
    });
  });
  return true;
}

}  // namespace tapegrad::kernels
