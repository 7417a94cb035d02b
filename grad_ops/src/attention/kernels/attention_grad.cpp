#include "grad_ops/src/attention/kernels/attention_grad.h"

#include <algorithm>

#include "ops/src/attention/kernels/query_block.h"
#include "ops/src/common/float_arrays.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

template <class T>
void differentiate_items(T* query_grad, T* key_grad, T* value_grad, const Attention& operands,
                         const Tensor& grad, const AttentionSizes& s) {
  const double each = 2.5 * static_cast<double>(s.blocks) * s.block_nanoseconds<T>();
  const auto softmax_grad = AttentionGradKernels<T>::best().softmax;
  split_work(s.batch.numel(), each, [&](int64_t item, int64_t last) {
    QueryBlock<T> block(operands, s);
    const Scratch<T> scores_grad(s.keys * kBlockQueries);
    for (; item < last; ++item) {
      for (int64_t first = 0; first < s.queries; first += kBlockQueries) {
        block.compute(item, first);
        const auto add_for_keys = [&](T* sums, const T* shares, Matrix<T> rows, int64_t length) {
          sums += item * s.keys * length;
          if (first == 0) std::fill(sums + block.keys * length, sums + s.keys * length, T{0});
          gemm<T>({block.keys, length, block.count, block.by_key(shares), rows, sums, length,
                   nullptr, first > 0});
        };
        const Matrix<T> out_grad = matrix_at<T>(grad, s.batch, item).from(first, 0);
        if (value_grad) add_for_keys(value_grad, block.weights(), out_grad, s.value_length);
        if (query_grad == nullptr && key_grad == nullptr) continue;
        block.values_times(scores_grad.data(), out_grad);
        softmax_grad(scores_grad.data(), block.weights(), block.keys, block.width,
                     static_cast<T>(operands.scale));
        if (key_grad) add_for_keys(key_grad, scores_grad.data(), block.query, s.key_length);
        if (query_grad == nullptr) continue;
        gemm<T>({block.count, s.key_length, block.keys, block.by_query(scores_grad.data()),
                 block.key, query_grad + (item * s.queries + first) * s.key_length, s.key_length});
      }
    }
  });
}

}  // namespace

void attend_grad(const Tensor& query_grad, const Tensor& key_grad, const Tensor& value_grad,
                 const Attention& operands, const Tensor& grad) {
  visit_float(grad.dtype(), [&]<class T>() {
    differentiate_items(elements_or_null<T>(query_grad), elements_or_null<T>(key_grad),
                        elements_or_null<T>(value_grad), operands, grad,
                        AttentionSizes(operands, grad));
  });
}

}  // namespace tapegrad::kernels
