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
#include "ops/src/reductions/kernels/slices.h"
#include "tensor/src/loops/copy_loops.h"
#include "tensor/src/loops/magnitudes.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

// Longer runs are reduced in blocks, and then the blocks' results likewise. That bounds the
// rounding error, and gives threads work that does not depend on their number.
constexpr int64_t kRowBlock = 4096;
constexpr int64_t kColumnBlock = 128;
constexpr int64_t kColumnChunk = 1024;

/// In bytes.
constexpr int64_t kWidestVector = 64;

/// Neighbouring reduced axes, seen as the middle of [outer, length, inner], whose last axis is
/// contiguous. It counts in the kernel's elements, which may be the parts of complex numbers.
struct Run {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
  int64_t outer_step = 0;
  int64_t row_step = 0;
  /// How many axes make up `outer`.
  int64_t outer_rank = 0;
};

/// The innermost run, or nothing if the strides do not allow one.
std::optional<Run> innermost_run(const Shape& shape, const Strides& strides, AxisSet axes,
                                 int64_t parts) {
  Run run{.inner = parts, .outer_rank = shape.ndim()};
  // Takes axes while `accepts` them and they follow on in memory. A `step` of 0 is yet to be found.
  const auto merge = [&](int64_t& rank, int64_t& size, int64_t& step, auto accepts) {
    for (; rank > 0; --rank) {
      if (shape[rank - 1] == 1) continue;
      const int64_t stride = strides[rank - 1] * parts;
      if (!accepts(rank - 1) || stride <= 0 || (step != 0 && stride != step * size)) break;
      if (step == 0) step = stride;
      size *= shape[rank - 1];
    }
  };
  int64_t unit = 1;
  merge(run.outer_rank, run.inner, unit, [&](int64_t axis) { return !axes.contains(axis); });
  merge(run.outer_rank, run.length, run.row_step,
        [&](int64_t axis) { return axes.contains(axis); });
  int64_t left = run.outer_rank;
  merge(left, run.outer, run.outer_step, [](int64_t) { return true; });
  const bool has_gaps = run.length == 1 ? run.outer_rank > 0 : run.inner == 1 && run.row_step > 1;
  if (left > 0 || has_gaps) return std::nullopt;
  return run;
}

/// What to do about a product that leaves the range on the way.
enum class OutOfRange { Ignore, Report, GiveUp };

/// The kernels for an operand and for partial results.
struct Method {
  ReduceKernel first;
  ReduceKernel later = first;
  /// How many of their elements make one of the result's.
  int64_t parts = 1;
  OutOfRange out_of_range = OutOfRange::Ignore;
};

/// One pass over the elements of an operand, or over partial results.
struct Pass {
  ReduceKernel kernel;
  DType dtype;
  DType stored;
  int64_t parts;
  OutOfRange out_of_range;
  /// The bytes in one of the kernel's elements, and in one of the operand's.
  int64_t size = element_size(dtype) / parts;
  int64_t stored_size = element_size(stored) / parts;

  /// Clears `in_range` if a result has left it.
  void operator()(const ReduceBlocks& blocks, bool transposes, std::atomic<bool>& in_range) const {
    const auto run = [&] {
      if (transposes) return side_by_side(blocks);
      dtype == stored ? kernel(blocks) : through_buffer(blocks);
    };
    if (out_of_range == OutOfRange::Ignore) return run();
    if ((in_range || out_of_range == OutOfRange::Report) && !stays_in_range(run)) in_range = false;
  }

  /// Makes columns of contiguous rows that are too short for a vector.
  void side_by_side(const ReduceBlocks& blocks) const {
    const auto [x, out, count, length, width, row_step, block_step, continues] = blocks;
    constexpr int64_t kAtOnce = 256;
    alignas(kCacheLine) std::byte buffer[kAtOnce * kWidestVector];
    auto* rows = const_cast<std::byte*>(static_cast<const std::byte*>(x));
    const TileCopier transpose(dtype, stored);
    for (int64_t block = 0; block < count; block += kAtOnce) {
      const int64_t taken = std::min(kAtOnce, count - block);
      // A gap keeps the kernel from folding a few columns in another order than many.
      const int64_t pitch = taken > kWidestVector ? taken : taken + 1;
      transpose({{buffer, rows + block * block_step * stored_size},
                 {1, block_step / parts},
                 {pitch, 1},
                 taken,
                 length});
      kernel({buffer, static_cast<std::byte*>(out) + block * width * size, 1, length, taken * width,
              pitch * width, 0});
    }
  }

  void through_buffer(const ReduceBlocks& blocks) const {
    const auto [x, out, count, length, width, row_step, block_step, continues] = blocks;
    alignas(kCacheLine) std::byte buffer[kRowBlock * sizeof(double)];
    const CastLoop cast = cast_loop_for(dtype, stored);
    const int64_t rows_at_once = std::min(length, kRowBlock / width);
    const int64_t blocks_at_once = rows_at_once == length ? kRowBlock / (length * width) : 1;
    for (int64_t block = 0; block < count; block += blocks_at_once) {
      for (int64_t row = 0; row < length; row += rows_at_once) {
        const int64_t taken = std::min(blocks_at_once, count - block);
        const int64_t rows = std::min(rows_at_once, length - row);
        const int64_t row_run = row_step == width ? rows : 1;
        const int64_t block_run = row_run == rows && block_step == rows * width ? taken : 1;
        for (int64_t b = 0; b < taken; b += block_run) {
          for (int64_t r = 0; r < rows; r += row_run) {
            const int64_t from = (block + b) * block_step + (row + r) * row_step;
            cast(buffer + (b * rows + r) * width * size,
                 static_cast<const std::byte*>(x) + from * stored_size,
                 block_run * row_run * width);
          }
        }
        kernel({buffer, static_cast<std::byte*>(out) + block * width * size, taken, rows, width,
                width, rows * width, row > 0});
      }
    }
  }
};

bool reduce_run(std::byte* out, const std::byte* x, const Run& run, const Pass& pass,
                const Pass& later) {
  std::atomic<bool> in_range = true;
  const double nanoseconds =
      (pass.dtype != pass.stored ? 0.025 : 0.01) * static_cast<double>(pass.size);
  const int64_t inner = run.inner;
  const bool is_packed = run.row_step == inner;
  const int64_t longest = inner == 1 ? kRowBlock : (inner < 4 && is_packed ? 8 : 1) * kColumnBlock;
  if (run.length <= longest && inner <= kColumnChunk) {
    const int64_t elements = run.length * inner;
    const bool transposes =
        inner == pass.parts && is_packed && elements * pass.size < kWidestVector && run.outer >= 16;
    // A pass that may give up looks up now and then.
    const int64_t batch =
        pass.out_of_range == OutOfRange::GiveUp ? 4 * kRowBlock / elements + 1 : run.outer;
    const double each = 1 + nanoseconds * static_cast<double>(elements);
    split_work(run.outer, each, [&](int64_t first, int64_t last) {
      for (; first < last; first += batch) {
        pass({x + first * run.outer_step * pass.stored_size, out + first * inner * pass.size,
              std::min(batch, last - first), run.length, inner, run.row_step, run.outer_step},
             transposes, in_range);
      }
    });
    return in_range;
  }
  const int64_t block = std::min(run.length, longest);
  const int64_t blocks = ceil_div(run.length, block);
  const int64_t chunks = ceil_div(inner, kColumnChunk);
  std::optional<Scratch<std::byte>> partial;
  std::byte* to =
      blocks == 1 ? out : partial.emplace(run.outer * blocks * inner * pass.size).data();
  const double each = nanoseconds * static_cast<double>(block * std::min(inner, kColumnChunk));
  split_work(run.outer * blocks * chunks, each, [&](int64_t first, int64_t last) {
    for (int64_t at = first; at < last; ++at) {
      const int64_t column = at % chunks * kColumnChunk;
      const int64_t result = at / chunks;
      const int64_t row = result % blocks * block;
      const int64_t from = result / blocks * run.outer_step + row * run.row_step + column;
      pass({x + from * pass.stored_size, to + (result * inner + column) * pass.size, 1,
            std::min(block, run.length - row), std::min(kColumnChunk, inner - column), run.row_step,
            0},
           false, in_range);
    }
  });
  if (!in_range && pass.out_of_range == OutOfRange::GiveUp) return false;
  return (blocks == 1 ||
          reduce_run(out, to, {run.outer, blocks, inner, blocks * inner, inner}, later, later)) &&
         in_range;
}

/// Reduces `run`, and then the runs among its outer axes, which are the first of `shape`.
bool reduce_runs(std::byte* out, const std::byte* x, const Shape& shape, AxisSet axes,
                 const Run& run, const Pass& pass, const Pass& later) {
  bool is_last = true;
  for (int64_t axis = 0; axis < run.outer_rank; ++axis) {
    is_last = is_last && (!axes.contains(axis) || shape[axis] == 1);
  }
  if (is_last) return reduce_run(out, x, run, pass, later);
  const Scratch<std::byte> partial(run.outer * run.inner * pass.size);
  const bool in_range = reduce_run(partial.data(), x, run, pass, later);
  if (!in_range && pass.out_of_range == OutOfRange::GiveUp) return false;
  const Shape outer = subshape(shape, 0, run.outer_rank);
  const Run next = innermost_run(outer, contiguous_strides(outer), axes, run.inner).value_or(Run());
  return reduce_runs(out, partial.data(), outer, axes, next, later, later) && in_range;
}

/// For integers, and for complex numbers that vectors cannot take. Each counts as one element.
template <class T>
void multiply_scalars(const ReduceBlocks& blocks) {
  const auto [x, out, count, length, width, row_step, block_step, continues] = blocks;
  for (int64_t at = 0; at < count; ++at) {
    const T* block = static_cast<const T*>(x) + at * block_step;
    T* to = static_cast<T*>(out) + at * width;
    if (!continues) std::copy_n(block, width, to);
    int64_t row = continues ? 0 : 1;
    // Four products at a time keep the multiplier busy.
    for (; row + 4 <= length; row += 4) {
      const T* from = block + row * row_step;
      for (int64_t i = 0; i < width; ++i) {
        to[i] *= (from[i] * from[i + row_step]) * (from[i + 2 * row_step] * from[i + 3 * row_step]);
      }
    }
    for (; row < length; ++row) {
      for (int64_t i = 0; i < width; ++i) to[i] *= block[row * row_step + i];
    }
  }
}

/// `out` has a dtype that a kernel computes in, and is complex only if x has the same.
bool reduce_as_laid_out(const Tensor& out, const Tensor& x, AxisSet axes, const Method& method) {
  const std::optional<Run> run = innermost_run(x.shape(), x.strides(), axes, method.parts);
  if (!run) return reduce_as_laid_out(out, copy_of(x), axes, method);
  const Pass first{method.first, out.dtype(), x.dtype(), method.parts, method.out_of_range};
  const Pass later{method.later, out.dtype(), out.dtype(), method.parts, method.out_of_range};
  return reduce_runs(bytes_of(out), bytes_of(x), x.shape(), axes, *run, first, later);
}

/// Walks x in the order of its memory, and puts the results back in the order of its axes.
bool reduce_with(const Tensor& out, const Tensor& x, AxisSet axes, const Method& method) {
  if (x.is_contiguous()) return reduce_as_laid_out(out, x, axes, method);
  const Shape order = axes_by_stride(layout_of(x));
  AxisSet moved_axes;
  Shape kept = x.shape();
  for (int64_t axis = 0; axis < x.ndim(); ++axis) {
    if (!axes.contains(order[axis])) continue;
    moved_axes.insert(axis);
    kept[order[axis]] = 1;
  }
  const Tensor moved = alias(x, permuted(layout_of(x), order));
  const Tensor target = alias(out, permuted(layout_of(reshaped_alias(out, kept)), order));
  if (target.is_contiguous()) return reduce_as_laid_out(out, moved, moved_axes, method);
  const Tensor result = allocate(target.shape(), out.dtype());
  const bool in_range = reduce_as_laid_out(result, moved, moved_axes, method);
  copy(target, result);
  return in_range;
}

/// Real and complex factors are first multiplied plainly, in vectors.
bool multiply_axes(const Tensor& out, const Tensor& x, AxisSet axes) {
  const DType dtype = out.dtype();
  // Unsigned arithmetic wraps where signed would overflow.
  if (dtype == DType::Int64) return reduce_with(out, x, axes, {multiply_scalars<uint64_t>});
  const ReduceKernel quick = vector_reduce_kernel(ReduceOp::Product, dtype);
  if (is_floating(dtype)) {
    return reduce_with(out, x, axes, {quick, quick, 1, OutOfRange::GiveUp}) ||
           multiply_slices(out, x, axes);
  }
  if (quick != nullptr && reduce_with(out, x, axes, {quick, quick, 2, OutOfRange::GiveUp}) &&
      all_finite(out)) {
    return true;
  }
  const ReduceKernel scalars = dtype == DType::Complex64 ? multiply_scalars<std::complex<float>>
                                                         : multiply_scalars<std::complex<double>>;
  return reduce_with(out, x, axes, {scalars, scalars, 1, OutOfRange::Report});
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
  if (x.numel() == 0) {
    fill(out, how == ReduceOp::Product || how == ReduceOp::Min ? 1 : 0);
    return true;
  }
  const bool is_short = out.dtype() == DType::Int8 || out.dtype() == DType::Int16;
  if (is_short || is_half(out.dtype())) {
    const Tensor wide = allocate(out.shape(), is_short ? DType::Int32 : DType::Float32);
    const bool in_range = reduce_axes(wide, x, axes, how);
    copy(out, wide);
    return in_range;
  }
  if (is_complex(out.dtype()) && x.dtype() != out.dtype()) {
    return reduce_axes(out, copy_of(x, out.dtype()), axes, how);
  }
  if (how == ReduceOp::Product) return multiply_axes(out, x, axes);
  const bool picks = how == ReduceOp::Max || how == ReduceOp::Min;
  return reduce_with(out, x, axes,
                     {vector_reduce_kernel(how, out.dtype()),
                      vector_reduce_kernel(picks ? how : ReduceOp::Sum, out.dtype()),
                      is_complex(out.dtype()) ? 2 : 1});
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
  reduce_axes(sums, distinct, axes, ReduceOp::Sum);
  visit_float(real_dtype(sums.dtype()), [&]<class T>() {
    const bool is_one = sums.numel() == 1 && !is_complex(sums.dtype());
    const bool in_range = is_one ? std::isfinite(*elements<T>(sums)) : all_finite(sums);
    if (const auto count = static_cast<T>(divisor); repeats != 1 || count != divisor) {
      change_parts<T>(sums, [=](T part, int64_t) { return part * repeats / divisor; });
    } else if (count != 1) {
      change_parts<T>(sums, [=](T part, int64_t) { return part / count; });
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

}  // namespace tapegrad::kernels
