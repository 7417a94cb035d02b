#include "ops/src/attention/kernels/attention.h"

#include <algorithm>

#include "ops/src/common/float_arrays.h"
#include "ops/src/linalg/kernels/matmul.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

constexpr int64_t kBlockQueries = 2 * kQueryUnit;

struct Sizes {
  Sizes(const Attention& operands, const Tensor& result)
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

/// The weights of one block of queries, and one thread's room to compute them.
template <class T>
class Block {
 public:
  Block(const Attention& operands, const Sizes& sizes)
      : in_(operands),
        sizes_(sizes),
        weights_(sizes.keys * kBlockQueries),
        columns_(std::max(sizes.key_length, sizes.value_length) * kBlockQueries) {}

  void compute(int64_t item, int64_t first) {
    count = std::min(kBlockQueries, sizes_.queries - first);
    width = ceil_div(count, kQueryUnit) * kQueryUnit;
    keys = in_.is_causal ? std::min(sizes_.keys, first + count) : sizes_.keys;
    query = matrix_at<T>(in_.query, sizes_.batch, item).from(first, 0);
    key = matrix_at<T>(in_.key, sizes_.batch, item);
    value = matrix_at<T>(in_.value, sizes_.batch, item);

    const bool masked = in_.mask.defined();
    if (masked) {
      transpose_to(weights(), matrix_at<T>(in_.mask, sizes_.batch, item).from(first, 0), keys);
    } else if (sizes_.key_length == 0) {
      std::fill_n(weights(), keys * width, T{0});
    }
    if (sizes_.key_length > 0) {
      transpose_to(columns_.data(), query, sizes_.key_length);
      const auto scale = static_cast<T>(in_.scale);
      T* scaled = columns_.data();
      for (int64_t i = 0, size = sizes_.key_length * width; i < size; ++i) scaled[i] *= scale;
      gemm<T>(
          {keys, width, sizes_.key_length, key, by_key(scaled), weights(), width, nullptr, masked});
    }
    kernels_.softmax(weights(), keys, width, in_.is_causal ? first : keys);
  }

  /// Writes the gradient of the unscaled scores to `out` [keys, width].
  void differentiate(T* out, Matrix<T> grad) {
    transpose_to(columns_.data(), grad, sizes_.value_length);
    gemm<T>({keys, width, sizes_.value_length, value, by_key(columns_.data()), out, width});
    kernels_.softmax_grad(out, weights(), keys, width, static_cast<T>(in_.scale));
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
  const Sizes& sizes_;
  AttentionKernels<T> kernels_ = AttentionKernels<T>::best();
  decltype(GemmKernels<T>::copy_matrix) copy_matrix_ = GemmKernels<T>::best().copy_matrix;
  Scratch<T> weights_;
  Scratch<T> columns_;
};

template <class T>
void attend_blocks(T* out, const Attention& operands, const Sizes& s) {
  split_work(s.batch.numel() * s.blocks, s.block_nanoseconds<T>(), [&](int64_t at, int64_t last) {
    Block<T> block(operands, s);
    for (; at < last; ++at) {
      const int64_t item = at / s.blocks;
      const int64_t first = at % s.blocks * kBlockQueries;
      block.compute(item, first);
      gemm<T>({block.count, s.value_length, block.keys, block.by_query(block.weights()),
               block.value, out + (item * s.queries + first) * s.value_length, s.value_length});
    }
  });
}

template <class T>
void differentiate_items(T* of_query, T* of_key, T* of_value, const Attention& operands,
                         const Tensor& grad, const Sizes& s) {
  const double each = 2.5 * static_cast<double>(s.blocks) * s.block_nanoseconds<T>();
  split_work(s.batch.numel(), each, [&](int64_t item, int64_t last) {
    Block<T> block(operands, s);
    const Scratch<T> of_scores(s.keys * kBlockQueries);
    for (; item < last; ++item) {
      for (int64_t first = 0; first < s.queries; first += kBlockQueries) {
        block.compute(item, first);
        const auto add_for_keys = [&](T* sums, const T* shares, Matrix<T> rows, int64_t length) {
          sums += item * s.keys * length;
          if (first == 0) std::fill(sums + block.keys * length, sums + s.keys * length, T{0});
          gemm<T>({block.keys, length, block.count, block.by_key(shares), rows, sums, length,
                   nullptr, first > 0});
        };
        const Matrix<T> of_result = matrix_at<T>(grad, s.batch, item).from(first, 0);
        if (of_value) add_for_keys(of_value, block.weights(), of_result, s.value_length);
        if (of_query == nullptr && of_key == nullptr) continue;
        block.differentiate(of_scores.data(), of_result);
        if (of_key) add_for_keys(of_key, of_scores.data(), block.query, s.key_length);
        if (of_query == nullptr) continue;
        gemm<T>({block.count, s.key_length, block.keys, block.by_query(of_scores.data()), block.key,
                 of_query + (item * s.queries + first) * s.key_length, s.key_length});
      }
    }
  });
}

}  // namespace

void attend(const Tensor& out, const Attention& operands) {
  visit_float(out.dtype(),
              [&]<class T>() { attend_blocks(elements<T>(out), operands, Sizes(operands, out)); });
}

void attend_grad(const Tensor& of_query, const Tensor& of_key, const Tensor& of_value,
                 const Attention& operands, const Tensor& grad) {
  visit_float(grad.dtype(), [&]<class T>() {
    differentiate_items(elements_or_null<T>(of_query), elements_or_null<T>(of_key),
                        elements_or_null<T>(of_value), operands, grad, Sizes(operands, grad));
  });
}

}  // namespace tapegrad::kernels
