// Internal interface, open to grad_ops/src/attention/.
#pragma once

#include <algorithm>
#include <limits>

#include "ops/src/attention/kernels/attention.h"
#include "ops/src/linalg/kernels/matmul.h"
#include "tensor/src/core/layout.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

// See Note [Attention].
namespace tapegrad::kernels {

inline constexpr int64_t kBlockQueries = 2 * kQueryUnit;

struct AttentionSizes {
  AttentionSizes(const Attention& operands, const Tensor& result)
      : batch(subshape(result.shape(), 0, result.ndim() - 2)),
        queries(result.size(-2)),
        keys(operands.key.size(-2)),
        key_length(operands.key.size(-1)),
        value_length(result.size(-1)),
        blocks(ceil_div(queries, kBlockQueries)) {}

  template <class T>
  double block_nanoseconds() const {
    constexpr int64_t kSoftmaxAsDepth = 32;
    return gemm_nanoseconds<T>(keys, kBlockQueries, key_length + value_length + kSoftmaxAsDepth);
  }

  Shape batch;
  int64_t queries;
  int64_t keys;
  int64_t key_length;
  int64_t value_length;
  int64_t blocks;
};

/// Like `gemm`, and with its bits, but a zero in `a` cancels whatever it meets in `b`.
template <class T>
void gemm_skipping_zeros(const Product<T>& product);

/// The weights of one block of queries, and one thread's scratch space to compute them.
template <class T>
class QueryBlock {
 public:
  QueryBlock(const Attention& operands, const AttentionSizes& sizes)
      : in_(operands),
        sizes_(sizes),
        weights_((operands.mask.defined() ? 2 : 1) * sizes.keys * kBlockQueries),
        columns_(std::max(sizes.key_length, sizes.value_length) * kBlockQueries) {}

  void compute(int64_t item, int64_t first) {
    count = std::min(kBlockQueries, sizes_.queries - first);
    width = ceil_div(count, kQueryUnit) * kQueryUnit;
    keys = in_.is_causal ? std::min(sizes_.keys, first + count) : sizes_.keys;
    query = matrix_at<T>(in_.query, sizes_.batch, item).from(first, 0);
    key = matrix_at<T>(in_.key, sizes_.batch, item);
    value = matrix_at<T>(in_.value, sizes_.batch, item);

    T* mask = in_.mask.defined() ? weights() + keys * width : nullptr;
    if (mask) transpose_to(mask, matrix_at<T>(in_.mask, sizes_.batch, item).from(first, 0), keys);
    if (sizes_.key_length == 0) {
      std::fill_n(weights(), keys * width, T{0});
    } else {
      transpose_to(columns_.data(), query, sizes_.key_length);
      const auto scale = static_cast<T>(in_.scale);
      T* scaled = columns_.data();
      for (int64_t i = 0, size = sizes_.key_length * width; i < size; ++i) scaled[i] *= scale;
      gemm<T>({keys, width, sizes_.key_length, key, by_key(scaled), weights(), width});
    }
    const int64_t last_visible = in_.is_causal ? first : keys;
    kernels_.softmax(weights(), mask, keys, width, last_visible);
    if (!in_.careful) return;
    // A query whose weights are NaN still gives none to the keys that it does not see.
    for (int64_t row = 0; row < keys; ++row) {
      for (int64_t c = 0, at = row * width; c < count; ++c, ++at) {
        if (row > last_visible + c || (mask && mask[at] == -std::numeric_limits<T>::infinity())) {
          weights()[at] = 0;
        }
      }
    }
  }

  /// `gemm` of a product whose first factor holds weights, or their gradients.
  void weigh(const Product<T>& product) const {
    in_.careful ? gemm_skipping_zeros(product) : gemm(product);
  }

  /// Writes to `out` [keys, width] the product of each value with each of the block's `rows`.
  void values_times(T* out, Matrix<T> rows) {
    transpose_to(columns_.data(), rows, sizes_.value_length);
    gemm<T>({keys, width, sizes_.value_length, value, by_key(columns_.data()), out, width});
  }

  T* weights() const { return weights_.data(); }
  Matrix<T> by_key(const T* data) const { return {data, width, 1}; }
  Matrix<T> by_query(const T* data) const { return {data, 1, width}; }

  int64_t count = 0;
  int64_t width = 0;
  /// How many keys some query of the block sees.
  int64_t keys = 0;
  Matrix<T> query{};
  Matrix<T> key{};
  Matrix<T> value{};

 private:
  /// Turns the block's rows, of `length` elements, into columns padded with zeros.
  void transpose_to(T* out, Matrix<T> rows, int64_t length) const {
    if (count < width) std::fill_n(out, length * width, T{0});
    copy_matrix_(out, width, rows.transposed(), length, count);
  }

  const Attention& in_;
  const AttentionSizes& sizes_;
  AttentionKernels<T> kernels_ = AttentionKernels<T>::best();
  decltype(GemmKernels<T>::copy_matrix) copy_matrix_ = GemmKernels<T>::best().copy_matrix;
  Scratch<T> weights_;
  Scratch<T> columns_;
};

}  // namespace tapegrad::kernels
