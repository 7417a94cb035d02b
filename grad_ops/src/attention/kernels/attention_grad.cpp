#include "grad_ops/src/attention/kernels/attention_grad.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "ops/src/attention/kernels/query_block.h"
#include "ops/src/common/float_arrays.h"
#include "tensor/src/loops/magnitudes.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// A query whose result gets no gradient passes none on, whatever it saw.
template <class T>
void drop_idle_queries(const QueryBlock<T>& block, Matrix<T> out_grad, int64_t length) {
  for (int64_t query = 0; query < block.count; ++query) {
    bool is_idle = true;
    for (int64_t i = 0; is_idle && i < length; ++i) is_idle = *out_grad.from(query, i).data == 0;
    for (int64_t key = 0; is_idle && key < block.keys; ++key)
      block.weights()[key * block.width + query] = 0;
  }
}

/// Returns whether the gradients are finite.
template <class T>
bool differentiate_items(T* query_grad, T* key_grad, T* value_grad, const Attention& operands,
                         const Tensor& grad, const AttentionSizes& s) {
  const double each = 2.5 * static_cast<double>(s.blocks) * s.block_nanoseconds<T>();
  const auto softmax_grad = AttentionGradKernels<T>::best().softmax;
  std::atomic<bool> finite = true;
  split_work(s.batch.numel(), each, [&](int64_t item, int64_t last) {
    QueryBlock<T> block(operands, s);
    const Scratch<T> scores_grad(s.keys * kBlockQueries);
    for (; item < last; ++item) {
      for (int64_t first = 0; first < s.queries; first += kBlockQueries) {
        block.compute(item, first);
        const auto add_for_keys = [&](T* sums, const T* shares, Matrix<T> rows, int64_t length) {
          sums += item * s.keys * length;
          if (first == 0) std::fill(sums + block.keys * length, sums + s.keys * length, T{0});
          block.weigh({block.keys, length, block.count, block.by_key(shares), rows, sums, length,
                       nullptr, first > 0});
        };
        const Matrix<T> out_grad = matrix_at<T>(grad, s.batch, item).from(first, 0);
        if (operands.careful) drop_idle_queries(block, out_grad, s.value_length);
        if (value_grad) add_for_keys(value_grad, block.weights(), out_grad, s.value_length);
        if (query_grad == nullptr && key_grad == nullptr) continue;
        block.values_times(scores_grad.data(), out_grad);
        softmax_grad(scores_grad.data(), block.weights(), block.keys, block.width,
                     static_cast<T>(operands.scale));
        if (key_grad) add_for_keys(key_grad, scores_grad.data(), block.query, s.key_length);
        if (query_grad == nullptr) continue;
        block.weigh({block.count, s.key_length, block.keys, block.by_query(scores_grad.data()),
                     block.key, query_grad + (item * s.queries + first) * s.key_length,
                     s.key_length});
      }
      for (const auto& [all, size] : {std::pair{query_grad, s.queries * s.key_length},
                                      std::pair{key_grad, s.keys * s.key_length},
                                      std::pair{value_grad, s.keys * s.value_length}}) {
        if (all != nullptr && !is_within(all + item * size, size, {})) finite = false;
      }
    }
  });
  return finite;
}

}  // namespace

void attend_grad(const Tensor& query_grad, const Tensor& key_grad, const Tensor& value_grad,
                 const Attention& operands, const Tensor& grad) {
  const bool finite = visit_float(grad.dtype(), [&]<class T>() {
    return differentiate_items(elements_or_null<T>(query_grad), elements_or_null<T>(key_grad),
                               elements_or_null<T>(value_grad), operands, grad,
                               AttentionSizes(operands, grad));
  });
  if (finite) return;
  if (!operands.careful) {
    Attention again = operands;
    again.careful = true;
    attend_grad(query_grad, key_grad, value_grad, again, grad);
  } else if (grad.dtype() == DType::Float32) {
    const Tensor narrow[] = {query_grad, key_grad, value_grad};
    Tensor wide[3];
    for (size_t i = 0; i < 3; ++i) {
      if (narrow[i].defined()) wide[i] = allocate(narrow[i].shape(), DType::Float64);
    }
    attend_grad(wide[0], wide[1], wide[2], widest_operands(operands),
                copy_of(grad, DType::Float64));
    for (size_t i = 0; i < 3; ++i) {
      if (narrow[i].defined()) mend_from(narrow[i], wide[i]);
    }
  }
}

}  // namespace tapegrad::kernels
