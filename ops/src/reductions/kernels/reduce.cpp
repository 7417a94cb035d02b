#include "ops/src/reductions/kernels/reduce.h"

#include <algorithm>
#include <atomic>
#include <cassert>
#include <cmath>
#include <complex>
#include <optional>
#include <utility>

#include "ops/src/common/float_arrays.h"
#include "ops/src/common/long_double.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

// Longer runs are reduced in blocks, and then the blocks' results likewise. That bounds the
// rounding error, and gives threads work that does not depend on their number.
constexpr int64_t kRowBlock = 8192;
constexpr int64_t kColumnBlock = 128;
constexpr int64_t kColumnChunk = 2048;

/// Neighbouring reduced axes, seen as the middle of [outer, length, inner].
struct Run {
  int64_t outer;
  int64_t length;
  int64_t inner;
};

/// One kernel for the elements, and one for partial results.
template <class T>
struct Passes {
  ReduceKernel<T> first;
  ReduceKernel<T> later = first;
};

template <class T>
bool reduce_run(T* out, const T* x, Run run, Passes<T> passes) {
  std::atomic<bool> in_range = true;
  const auto kernel = [&](const ReduceBlocks<T>& blocks) {
    if (!passes.first(blocks)) in_range = false;
  };
  constexpr double kNanoseconds = 0.01 * sizeof(T);
  const int64_t inner = run.inner;
  const int64_t block = std::min(run.length, inner == 1 ? kRowBlock : kColumnBlock);
  if (block == run.length && inner <= kColumnChunk) {
    const double each = 3 + kNanoseconds * static_cast<double>(block * inner);
    split_work(run.outer, each, [&](int64_t first, int64_t last) {
      kernel({x + first * block * inner, out + first * inner, last - first, block, inner, inner});
    });
    return in_range;
  }
  const int64_t blocks = ceil_div(run.length, block);
  const int64_t chunks = ceil_div(inner, kColumnChunk);
  std::optional<Scratch<T>> partial;
  T* to = blocks == 1 ? out : partial.emplace(run.outer * blocks * inner).data();
  const double each = kNanoseconds * static_cast<double>(block * std::min(inner, kColumnChunk));
  split_work(run.outer * blocks * chunks, each, [&](int64_t first, int64_t last) {
    for (int64_t at = first; at < last; ++at) {
      const int64_t column = at % chunks * kColumnChunk;
      const int64_t result = at / chunks;
      const int64_t row = result % blocks * block;
      kernel({x + (result / blocks * run.length + row) * inner + column,
              to + result * inner + column, 1, std::min(block, run.length - row), inner,
              std::min(kColumnChunk, inner - column)});
    }
  });
  return (blocks == 1 || reduce_run(out, to, {run.outer, blocks, inner}, {passes.later})) &&
         in_range;
}

/// Reduces the runs among the first `rank` axes of a contiguous array, innermost first. Each of its
/// entries there is `inner` elements long.
template <class T>
bool reduce_runs(T* out, const T* x, const int64_t* sizes, int64_t rank, AxisSet axes,
                 int64_t inner, Passes<T> passes) {
  Run run{1, 1, inner};
  const auto take_axes = [&](bool reduced, int64_t& size) {
    for (; rank > 0 && (axes.contains(rank - 1) == reduced || sizes[rank - 1] == 1); --rank) {
      size *= sizes[rank - 1];
    }
  };
  take_axes(false, run.inner);
  take_axes(true, run.length);
  bool is_last = true;
  for (int64_t axis = 0; axis < rank; ++axis) {
    run.outer *= sizes[axis];
    is_last = is_last && (!axes.contains(axis) || sizes[axis] == 1);
  }
  if (is_last) return reduce_run(out, x, run, passes);
  const Scratch<T> partial(run.outer * run.inner);
  const bool in_range = reduce_run(partial.data(), x, run, passes);
  return reduce_runs(out, partial.data(), sizes, rank, axes, run.inner, {passes.later}) && in_range;
}

/// Reduces x as `dtype`, each of whose elements is one or more of `T`.
template <class T>
bool reduce_as(DType dtype, const Tensor& out, const Tensor& x, AxisSet axes,
               ReduceKernel<T> kernel, ReduceKernel<T> later = nullptr) {
  const Tensor source = as_contiguous(x, dtype);
  const Tensor result = out.dtype() == dtype ? out : allocate(out.shape(), dtype);
  const bool in_range = reduce_runs(elements<T>(result), elements<T>(source), x.shape().begin(),
                                    x.ndim(), axes, element_size(dtype) / int64_t{sizeof(T)},
                                    {kernel, later != nullptr ? later : kernel});
  if (out.dtype() != dtype) copy(out, result);
  return in_range;
}

template <ReduceOp How, class T>
T combine(T a, T b) {
  if constexpr (How == ReduceOp::Sum)
    return a + b;
  else if constexpr (How == ReduceOp::Product)
    return a * b;
  else
    return How == ReduceOp::Max ? std::max(a, b) : std::min(a, b);
}

template <ReduceOp How, class T>
[[gnu::noinline]] bool reduce_blocks_scalar(const ReduceBlocks<T>& blocks) {
  const auto [x, out, count, length, inner, width] = blocks;
  for (int64_t at = 0; at < count; ++at) {
    const T* block = x + at * length * inner;
    T* to = out + at * inner;
    if (inner == 1) {
      T result = block[0];
      for (int64_t i = 1; i < length; ++i) result = combine<How>(result, block[i]);
      *to = result;
      continue;
    }
    std::copy_n(block, width, to);
    for (int64_t row = 1; row < length; ++row) {
      for (int64_t i = 0; i < width; ++i) to[i] = combine<How>(to[i], block[row * inner + i]);
    }
  }
  return true;
}

template <class T>
bool multiply_blocks(const ReduceBlocks<T>& blocks) {
  return stays_in_range([&] { reduce_blocks_scalar<ReduceOp::Product>(blocks); });
}

template <class T>
ReduceKernel<T> scalar_extreme_kernel(ReduceOp how) {
  return how == ReduceOp::Max ? reduce_blocks_scalar<ReduceOp::Max, T>
                              : reduce_blocks_scalar<ReduceOp::Min, T>;
}

void reduce_integers(const Tensor& out, const Tensor& x, AxisSet axes, ReduceOp how) {
  if (how == ReduceOp::Sum || how == ReduceOp::Product) {
    // Unsigned arithmetic wraps where signed would overflow.
    reduce_as(DType::Int64, out, x, axes,
              how == ReduceOp::Sum ? reduce_blocks_scalar<ReduceOp::Sum, uint64_t>
                                   : reduce_blocks_scalar<ReduceOp::Product, uint64_t>);
  } else if (out.dtype() == DType::Bool || out.dtype() == DType::UInt8) {
    reduce_as(out.dtype(), out, x, axes, scalar_extreme_kernel<uint8_t>(how));
  } else {
    reduce_as(DType::Int64, out, x, axes, scalar_extreme_kernel<int64_t>(how));
  }
}

template <class T>
int64_t first_extreme(const T* row, int64_t length, bool largest) {
  int64_t found = 0;
  T best = row[0];
  for (int64_t i = 0; i < length; ++i) {
    if (largest ? row[i] <= best : row[i] >= best) continue;
    found = i;
    best = row[i];
    if (std::isnan(best)) break;
  }
  return found;
}

/// Replaces each part of the contiguous x by `change(part, position)`.
template <class T, class Change>
void change_parts(const Tensor& x, Change change) {
  T* parts = elements<T>(x);
  split_work(x.numel() * (is_complex(x.dtype()) ? 2 : 1), 0.5, [=](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) parts[i] = static_cast<T>(change(parts[i], i));
  });
}

/// Sums again, with terms too small to overflow, where the quotient in `sums` is not finite.
template <class T>
void redo_overflowed(const Tensor& sums, const Tensor& x, AxisSet axes, double factor) {
  const double room = std::ldexp(4.0, std::ilogb(static_cast<double>(x.numel())));
  const Tensor terms = copy_of(x, sums.dtype());
  change_parts<T>(terms, [=](T part, int64_t) { return part / room; });
  const Tensor small = allocate(sums.shape(), sums.dtype());
  reduce_axes(small, terms, axes, ReduceOp::Sum);
  change_parts<T>(sums, [=, redone = elements<T>(small)](T part, int64_t i) {
    return std::isfinite(part) ? part : redone[i] * (factor * room);
  });
}

}  // namespace

bool reduce_axes(const Tensor& out, const Tensor& x, AxisSet axes, ReduceOp how) {
  assert(out.is_contiguous());
  const DType dtype = compute_dtype(out.dtype());
  if (x.numel() == 0) {
    fill(out, how == ReduceOp::Product || how == ReduceOp::Min ? 1 : 0);
    return true;
  }
  if (!is_differentiable(dtype)) {
    reduce_integers(out, x, axes, how);
    return true;
  }
  return visit_float(real_dtype(dtype), [&]<class T>() {
    if (how == ReduceOp::Product) {
      return is_complex(dtype) ? reduce_as(dtype, out, x, axes, multiply_blocks<std::complex<T>>)
                               : reduce_as(dtype, out, x, axes, multiply_blocks<T>);
    }
    const auto table = ReduceKernels<T>::best();
    return reduce_as(
        dtype, out, x, axes,
        how == ReduceOp::Sum ? table.sum : (how == ReduceOp::Max ? table.max : table.min));
  });
}

void sum_terms(const Tensor& out, const Tensor& x, AxisSet axes, Terms terms) {
  assert(out.is_contiguous() && out.dtype() == x.dtype() && terms != Terms::Plain);
  if (x.numel() == 0) return fill(out, 0);
  visit_float(real_dtype(x.dtype()), [&]<class T>() {
    const auto table = ReduceKernels<T>::best();
    reduce_as(x.dtype(), out, x, axes,
              terms == Terms::Squares ? table.sum_of_squares : table.sum_of_fractions, table.sum);
  });
}

void divided_sum(const Tensor& out, const Tensor& x, AxisSet axes, double divisor) {
  // Along a broadcast axis, as in the gradient of a sum, multiply by the size instead of summing.
  double repeats = 1;
  Tensor distinct = x;
  for (int64_t axis = 0; !x.is_contiguous() && axis < x.ndim(); ++axis) {
    if (!axes.contains(axis) || x.strides()[axis] != 0) continue;
    repeats *= static_cast<double>(x.size(axis));
    distinct = alias(x, narrowed(layout_of(distinct), axis, 0, 1));
  }
  if (repeats > 1 && divisor >= repeats) divisor /= std::exchange(repeats, 1);
  const Tensor sums = is_half(out.dtype()) ? allocate(out.shape(), DType::Float32) : out;
  const bool in_range = reduce_axes(sums, distinct, axes, ReduceOp::Sum);
  visit_float(real_dtype(sums.dtype()), [&]<class T>() {
    if (repeats != 1 || divisor != 1) {
      change_parts<T>(sums, [=](T part, int64_t) { return part * repeats / divisor; });
    }
    if (!in_range) redo_overflowed<T>(sums, distinct, axes, repeats / divisor);
  });
  if (is_half(out.dtype())) copy(out, sums);
}

Tensor sum_of_parts(const Tensor& parts) {
  Tensor out = allocate(with_axis_removed(parts.shape(), 0), parts.dtype());
  reduce_axes(out, parts, AxisSet(0, parts.shape()), ReduceOp::Sum);
  return out;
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

void find_extreme(const Tensor& out, const Tensor& x, AxisSet axes, ReduceOp how) {
  if (out.numel() == 0) return;
  const Tensor moved = alias(x, permuted(layout_of(x), reduced_axes_last(x.ndim(), axes)));
  const int64_t length = x.numel() / out.numel();
  const auto search = [&]<class T>() {
    const Tensor rows = as_contiguous(moved, dtype_of<T>);
    split_work(out.numel(), static_cast<double>(length), [&](int64_t first, int64_t last) {
      for (int64_t row = first; row < last; ++row) {
        elements<int64_t>(out)[row] =
            first_extreme(elements<T>(rows) + row * length, length, how == ReduceOp::Max);
      }
    });
  };
  if (is_floating(x.dtype())) return visit_float(compute_dtype(x.dtype()), search);
  search.operator()<int64_t>();
}

}  // namespace tapegrad::kernels
