#include "ops/src/attention/kernels/attention.h"

#include <atomic>
#include <cassert>
#include <cmath>

#include "ops/src/attention/kernels/query_block.h"
#include "ops/src/common/float_arrays.h"
#include "tensor/src/loops/magnitudes.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// Returns whether the result is finite.
template <class T>
bool attend_blocks(const Tensor& out, const Attention& operands) {
  const AttentionSizes s(operands, out);
  std::atomic<bool> finite = true;
  split_work(s.batch.numel() * s.blocks, s.block_nanoseconds<T>(), [&](int64_t at, int64_t last) {
    QueryBlock<T> block(operands, s, s.queries <= kQueryUnit / 2);
    WideSums<T> sums(out, s.block_queries * s.value_length);
    for (; at < last; ++at) {
      const int64_t item = at / s.blocks;
      const int64_t first = at % s.blocks * s.block_queries;
      block.compute(item, first);
      const T* weights = block.dropped(block.weights(), block.weights());
      block.weigh({block.count, s.value_length, block.keys, block.by_query(weights), block.value,
                   sums.begin((item * s.queries + first) * s.value_length), s.value_length});
      if (!sums.finish(block.count * s.value_length)) finite = false;
    }
  });
  return finite;
}

}  // namespace

template <class T>
void gemm_skipping_zeros(const Product<T>& p) {
  const auto element = [](const AnyMatrix& m, int64_t i, int64_t j) {
    T value = 0;
    GemmKernels<T>::best().copy_matrix(&value, 1, m.from(i, j), 1, 1);
    return value;
  };
  // The copy runs the same way as b, which decides the order of the sums.
  const bool down = p.b.row_step == 1;
  const int64_t line = down ? p.depth : p.columns;
  const Scratch<T> copy(p.depth * p.columns);
  GemmKernels<T>::best().copy_matrix(copy.data(), line, down ? p.b.transposed() : p.b,
                                     down ? p.columns : p.depth, line);
  Product<T> finite = p;
  finite.b = {copy.data(), down ? 1 : line, down ? line : 1};
  PoolVector<int64_t> odd_rows;
  for (int64_t k = 0; k < p.depth; ++k) {
    bool is_odd = false;
    for (int64_t j = 0; j < p.columns; ++j) {
      T& value = copy[k * finite.b.row_step + j * finite.b.column_step];
      if (std::isfinite(value)) continue;
      is_odd = true;
      value = 0;
    }
    if (is_odd) odd_rows.push_back(k);
  }
  gemm(finite);
  for (const int64_t k : odd_rows) {
    for (int64_t i = 0; i < p.rows; ++i) {
      const T weight = element(p.a, i, k);
      for (int64_t j = 0; weight != 0 && j < p.columns; ++j) {
        const T value = element(p.b, k, j);
        if (!std::isfinite(value)) p.out[i * p.out_row_step + j] += weight * value;
      }
    }
  }
}

template void gemm_skipping_zeros(const Product<float>&);
template void gemm_skipping_zeros(const Product<double>&);

Attention widest_operands(const Attention& in) {
  const auto wide = [](const Tensor& x) {
    if (!x.defined()) return x;
    // A mask is often broadcast, and stays so.
    Layout distinct = layout_of(x);
    for (int64_t axis = 0; axis < x.ndim(); ++axis) {
      if (x.strides()[axis] == 0 && x.size(axis) > 1) distinct.shape[axis] = 1;
    }
    const Tensor copy = copy_of(alias(x, distinct), DType::Float64);
    return alias(copy, broadcast(layout_of(copy), x.shape()));
  };
  return {wide(in.query), wide(in.key), wide(in.value), wide(in.mask), in.rules, true};
}

void mend_from(const Tensor& x, const Tensor& wide) {
  float* values = elements<float>(x);
  for (int64_t i = 0, count = x.numel(); i < count; ++i) {
    if (!std::isfinite(values[i])) values[i] = static_cast<float>(elements<double>(wide)[i]);
  }
}

void attend(const Tensor& out, const Attention& operands) {
  assert(out.is_contiguous() && out.numel() > 0 && operands.key.size(-2) > 0);
  const DType dtype = compute_dtype(out.dtype());
  if (visit_float(dtype, [&]<class T>() { return attend_blocks<T>(out, operands); })) return;
  if (!operands.careful) {
    Attention again = operands;
    again.careful = true;
    const Tensor sums = is_half(out.dtype()) ? allocate(out.shape(), dtype) : out;
    attend(sums, again);
    if (is_half(out.dtype())) copy(out, sums);
  } else if (out.dtype() == DType::Float32) {
    const Tensor wide = allocate(out.shape(), DType::Float64);
    attend(wide, widest_operands(operands));
    mend_from(out, wide);
  }
}

}  // namespace tapegrad::kernels
