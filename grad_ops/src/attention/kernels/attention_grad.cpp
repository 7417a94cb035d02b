#include "grad_ops/src/attention/kernels/attention_grad.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "ops/src/attention/kernels/query_block.h"
#include "ops/src/common/float_arrays.h"
#include "tensor/src/loops/magnitudes.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// Those of query, key and value.
using AttentionGradients = std::array<Tensor, 3>;

/// A query whose result gets no gradient passes none on, whatever it saw.
template <class T>
void drop_idle_queries(const QueryBlock<T>& block, const AnyMatrix& out_grad, int64_t length) {
  const Scratch<T> row(length);
  for (int64_t query = 0; query < block.count; ++query) {
    GemmKernels<T>::best().copy_matrix(row.data(), length, out_grad.from(query, 0), 1, length);
    const bool is_idle = std::all_of(row.data(), row.data() + length, [](T x) { return x == 0; });
    for (int64_t key = 0; is_idle && key < block.keys; ++key)
      block.weights()[key * block.width + query] = 0;
  }
}

/// Returns whether the gradients are finite.
template <class T>
bool differentiate_items(const AttentionGradients& gradients, const Attention& operands,
                         const Tensor& grad) {
  const AttentionSizes s(operands, grad);
  const double each = 2.5 * static_cast<double>(s.blocks) * s.block_nanoseconds<T>();
  const auto softmax_grad = AttentionGradKernels<T>::best().softmax;
  const int64_t key_size = s.keys * s.key_length;
  const int64_t value_size = s.keys * s.value_length;
  std::atomic<bool> finite = true;
  split_work(s.batch.numel(), each, [&](int64_t item, int64_t last) {
    QueryBlock<T> block(operands, s);
    const Scratch<T> scores_grad(s.keys * padded_to_units(s.block_queries));
    WideSums<T> query_sums(gradients[0], s.block_queries * s.key_length);
    WideSums<T> key_sums(gradients[1], key_size);
    WideSums<T> value_sums(gradients[2], value_size);
    for (; item < last; ++item) {
      T* key_grad = key_sums.begin(item * key_size);
      T* value_grad = value_sums.begin(item * value_size);
      for (int64_t first = 0; first < s.queries; first += s.block_queries) {
        block.compute(item, first);
        const auto add_for_keys = [&](T* sums, const T* shares, const AnyMatrix& rows,
                                      int64_t length) {
          if (first == 0) std::fill(sums + block.keys * length, sums + s.keys * length, T{0});
          block.weigh({block.keys, length, block.count, block.by_key(shares), rows, sums, length,
                       nullptr, first > 0});
        };
        const AnyMatrix out_grad = any_matrix_at(grad, s.batch, item).from(first, 0);
        T* query_grad = query_sums.begin((item * s.queries + first) * s.key_length);
        if (operands.careful) drop_idle_queries(block, out_grad, s.value_length);
        if (value_grad) {
          add_for_keys(value_grad, block.dropped(block.weights(), scores_grad.data()), out_grad,
                       s.value_length);
        }
        if (query_grad == nullptr && key_grad == nullptr) continue;
        block.values_times(scores_grad.data(), out_grad);
        block.dropped(scores_grad.data(), scores_grad.data());
        softmax_grad(scores_grad.data(), block.weights(), block.keys, block.width,
                     static_cast<T>(operands.rules.scale));
        if (key_grad) add_for_keys(key_grad, scores_grad.data(), block.query, s.key_length);
        if (query_grad == nullptr) continue;
        block.weigh({block.count, s.key_length, block.keys, block.by_query(scores_grad.data()),
                     block.key, query_grad, s.key_length});
        if (!query_sums.finish(block.count * s.key_length)) finite = false;
      }
      if (!key_sums.finish(key_size)) finite = false;
      if (!value_sums.finish(value_size)) finite = false;
    }
  });
  return finite;
}

void differentiate_attention(const AttentionGradients& gradients, const Attention& operands,
                             const Tensor& grad) {
  const DType dtype = compute_dtype(grad.dtype());
  const bool finite = visit_float(
      dtype, [&]<class T>() { return differentiate_items<T>(gradients, operands, grad); });
  if (finite || (operands.careful && dtype == DType::Float64)) return;
  AttentionGradients again;
  for (size_t i = 0; i < again.size(); ++i) {
    if (!gradients[i].defined()) continue;
    again[i] = allocate(gradients[i].shape(), operands.careful ? DType::Float64 : dtype);
  }
  if (operands.careful) {
    differentiate_attention(again, widest_operands(operands), copy_of(grad, DType::Float64));
  } else {
    Attention with_care = operands;
    with_care.careful = true;
    differentiate_attention(again, with_care, grad);
  }
  for (size_t i = 0; i < again.size(); ++i) {
    if (!gradients[i].defined()) continue;
    operands.careful ? mend_from(gradients[i], again[i]) : copy(gradients[i], again[i]);
  }
}

}  // namespace

void attend_grad(const Tensor& query_grad, const Tensor& key_grad, const Tensor& value_grad,
                 const Attention& operands, const Tensor& grad) {
  differentiate_attention({query_grad, key_grad, value_grad}, operands, grad);
}

}  // namespace tapegrad::kernels
