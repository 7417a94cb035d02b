#include "grad_ops/src/attention/kernels/attention_grad.h"

#include <algorithm>

#include "ops/src/attention/kernels/query_block.h"
#include "ops/src/common/float_arrays.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

template <class T>
void differentiate_items(T* of_query, T* of_key, T* of_value, const Attention& operands,
                         const Tensor& grad, const AttentionSizes& s) {
  const double each = 2.5 * static_cast<double>(s.blocks) * s.block_nanoseconds<T>();
  const auto softmax_grad = AttentionGradKernels<T>::best().softmax;
  split_work(s.batch.numel(), each, [&](int64_t item, int64_t last) {
    QueryBlock<T> block(operands, s);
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
        block.values_times(of_scores.data(), of_result);
        softmax_grad(of_scores.data(), block.weights(), block.keys, block.width,
                     static_cast<T>(operands.scale));
        if (of_key) add_for_keys(of_key, of_scores.data(), block.query, s.key_length);
        if (of_query == nullptr) continue;
        gemm<T>({block.count, s.key_length, block.keys, block.by_query(of_scores.data()), block.key,
                 of_query + (item * s.queries + first) * s.key_length, s.key_length});
      }
    }
  });
}

}  // namespace

void attend_grad(const Tensor& of_query, const Tensor& of_key, const Tensor& of_value,
                 const Attention& operands, const Tensor& grad) {
  visit_float(grad.dtype(), [&]<class T>() {
    differentiate_items(elements_or_null<T>(of_query), elements_or_null<T>(of_key),
                        elements_or_null<T>(of_value), operands, grad,
                        AttentionSizes(operands, grad));
  });
}

}  // namespace tapegrad::kernels
