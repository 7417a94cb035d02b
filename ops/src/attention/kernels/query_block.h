// Internal interface, open to grad_ops/src/attention/.
#pragma once

#include <algorithm>
#include <limits>

#include "ops/src/attention/kernels/attention.h"
#include "ops/src/linalg/kernels/matmul.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/layout.h"
#include "tensor/src/loops/half_casts.h"
#include "tensor/src/loops/magnitudes.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

// See Note [Attention].
namespace tapegrad::kernels {

struct AttentionSizes {
  AttentionSizes(const Attention& operands, const Tensor& result)
      : batch(subshape(result.shape(), 0, result.ndim() - 2)),
        queries(result.size(-2)),
        keys(operands.key.size(-2)),
        key_length(operands.key.size(-1)),
        value_length(result.size(-1)),
        block_queries(std::min(queries, most_in_block(queries))),
        blocks(ceil_div(queries, block_queries)) {}

  /// A wide block fills the micro-kernel's tile, but computes more of what a causal query hides.
  static int64_t most_in_block(int64_t queries) {
    constexpr int64_t kNarrow = 2 * kQueryUnit;
    return queries < 8 * kNarrow ? kNarrow
                                 : std::max(kNarrow, GemmKernels<float>::best().panel_columns);
  }

  template <class T>
  double block_nanoseconds() const {
    constexpr int64_t kSoftmaxAsDepth = 32;
    return gemm_nanoseconds<T>(keys, block_queries, key_length + value_length + kSoftmaxAsDepth);
  }

  Shape batch;
  int64_t queries;
  int64_t keys;
  int64_t key_length;
  int64_t value_length;
  int64_t block_queries;
  int64_t blocks;
};

/// Like `gemm`, and with its bits, but a zero in `a` cancels whatever it meets in `b`.
template <class T>
void gemm_skipping_zeros(const Product<T>& product);

constexpr int64_t padded_to_units(int64_t count) {
  return ceil_div(count, kQueryUnit) * kQueryUnit;
}

/// Room for Float32 sums, if the result that they are for is 16-bit.
template <class T>
class WideSums {
 public:
  /// `result` is contiguous or undefined. It is written in parts of at most `size` elements.
  WideSums(const Tensor& result, int64_t size)
      : result_(result),
        rounds_(result.defined() && is_half(result.dtype())),
        space_(rounds_ ? size : 0) {}

  /// Where to sum the part that starts at `offset`. Null if there is no result.
  T* begin(int64_t offset) {
    offset_ = offset;
    if (!result_.defined()) return nullptr;
    return rounds_ ? space_.data() : elements<T>(result_) + offset;
  }

  /// Stores that part, and returns whether its sums are finite.
  bool finish(int64_t size) {
    const T* sums = begin(offset_);
    if (rounds_) {
      half_casts(result_.dtype())
          .round(bytes_of(result_) + offset_ * element_size(result_.dtype()),
                 reinterpret_cast<const std::byte*>(sums), size);
    }
    return sums == nullptr || is_within(sums, size, {});
  }

 private:
  const Tensor& result_;
  bool rounds_;
  Scratch<T> space_;
  int64_t offset_ = 0;
};

/// The weights of one block of queries, and one thread's scratch space to compute them.
template <class T>
class QueryBlock {
 public:
  /// With `as_rows`, each query's weights are contiguous, rather than each key's.
  QueryBlock(const Attention& operands, const AttentionSizes& sizes, bool as_rows = false)
      : in_(operands),
        sizes_(sizes),
        as_rows_(as_rows),
        capacity_(as_rows ? sizes.block_queries * padded_to_units(sizes.keys)
                          : sizes.keys * padded_to_units(sizes.block_queries)),
        weights_((operands.mask.defined() ? 2 : 1) * capacity_),
        kept_(operands.rules.drops() ? 2 * capacity_ : 0),
        columns_(std::max(sizes.key_length, sizes.value_length) *
                 padded_to_units(sizes.block_queries)),
        gathered_(gathers_ ? size_of_item() : 0) {}

  void compute(int64_t item, int64_t first) {
    count = std::min(sizes_.block_queries, sizes_.queries - first);
    const int64_t last_visible = first + in_.rules.diagonal.value_or(sizes_.keys);
    keys = std::clamp<int64_t>(last_visible + count, 1, sizes_.keys);
    width = padded_to_units(as_rows_ ? keys : count);
    query = any_matrix_at(in_.query, sizes_.batch, item).from(first, 0);
    if (item != item_) find_keys_and_values(item);

    T* mask = in_.mask.defined() ? weights() + capacity_ : nullptr;
    if (mask) {
      lay_out(mask, any_matrix_at(in_.mask, sizes_.batch, item).from(first, 0), keys, width);
      while (keys > 1 && is_hidden_from_all(mask, keys - 1)) --keys;
    }
    compute_scores();
    if (in_.rules.drops()) draw_kept(item * sizes_.queries + first);
    if (!as_rows_) kernels_.softmax(weights(), mask, keys, width, last_visible);
    for (int64_t c = 0; as_rows_ && c < count; ++c) {
      kernels_.softmax_row(weights() + c * width, mask ? mask + c * width : nullptr, keys,
                           std::min(keys, last_visible + c + 1));
    }
    if (!in_.careful) return;
    // A query whose weights are NaN still gives none to the keys that it does not see.
    for (int64_t row = 0; row < keys; ++row) {
      for (int64_t c = 0; c < count; ++c) {
        const int64_t at = place(row, c);
        if (row > last_visible + c || (mask && mask[at] == kHidden)) weights()[at] = 0;
      }
    }
  }

  /// `values`, which are laid out like the weights, after dropout. They may be written to `room`.
  const T* dropped(const T* values, T* room) const {
    if (!in_.rules.drops()) return values;
    kernels_.drop(room, values, kept_.data(), (as_rows_ ? count : keys) * width,
                  static_cast<T>(in_.rules.kept_factor()));
    return room;
  }

  /// `gemm` of a product whose first factor holds weights, or their gradients.
  void weigh(const Product<T>& product) const {
    in_.careful ? gemm_skipping_zeros(product) : gemm(product);
  }

  /// Writes to `out` [keys, width] the product of each value with each of the block's `rows`.
  void values_times(T* out, const AnyMatrix& rows) {
    lay_out(columns_.data(), rows, sizes_.value_length, width);
    gemm<T>({keys, width, sizes_.value_length, value, by_key(columns_.data()), out, width});
  }

  T* weights() const { return weights_.data(); }
  Matrix<T> by_key(const T* data) const { return {data, place(1, 0), place(0, 1)}; }
  Matrix<T> by_query(const T* data) const { return by_key(data).transposed(); }

  int64_t count = 0;
  /// The padded length of a contiguous line of weights.
  int64_t width = 0;
  /// No query of the block sees a later key.
  int64_t keys = 0;
  AnyMatrix query;
  AnyMatrix key;
  AnyMatrix value;

 private:
  static constexpr T kHidden = -std::numeric_limits<T>::infinity();

  int64_t place(int64_t of_key, int64_t of_query) const {
    return as_rows_ ? of_query * width + of_key : of_key * width + of_query;
  }

  bool is_hidden_from_all(const T* mask, int64_t of_key) const {
    int64_t hidden = 0;
    for (int64_t c = 0; c < count; ++c) hidden += mask[place(of_key, c)] == kHidden;
    return hidden == count;
  }

  int64_t size_of_item() const { return sizes_.keys * (sizes_.key_length + sizes_.value_length); }

  /// Keys and values that are scattered or 16-bit are first gathered in the cache, if they fit
  /// there and several blocks read them.
  bool suits_gathering() const {
    constexpr int64_t kMostGathered = 1 << 19;
    const auto is_dense = [](const Tensor& x) {
      return x.dtype() == dtype_of<T> && x.strides()[-1] == 1 && x.strides()[-2] == x.size(-1);
    };
    return sizes_.blocks > 1 && size_of_item() <= kMostGathered &&
           !(is_dense(in_.key) && is_dense(in_.value));
  }

  void find_keys_and_values(int64_t item) {
    item_ = item;
    key = any_matrix_at(in_.key, sizes_.batch, item);
    value = any_matrix_at(in_.value, sizes_.batch, item);
    if (!gathers_) return;
    const auto gather = [&](T* to, const AnyMatrix& from, int64_t length) {
      copy_matrix_(to, length, from, sizes_.keys, length);
      return AnyMatrix(to, length, 1);
    };
    key = gather(gathered_.data(), key, sizes_.key_length);
    value = gather(gathered_.data() + sizes_.keys * sizes_.key_length, value, sizes_.value_length);
  }

  /// Copies the block's rows, of `length` elements, to lines that are `step` apart. Unless
  /// `as_rows_` they become columns, padded with zeros.
  void lay_out(T* out, const AnyMatrix& rows, int64_t length, int64_t step) const {
    if (as_rows_) return copy_matrix_(out, step, rows, count, length);
    if (count < step) std::fill_n(out, length * step, T{0});
    copy_matrix_(out, step, rows.transposed(), length, count);
  }

  /// `row` is the block's first among the queries of the whole batch.
  void draw_kept(int64_t row) {
    T* rows = kept_.data() + capacity_;
    for (int64_t c = 0; c < count; ++c) {
      const uint64_t first = static_cast<uint64_t>(row + c) * static_cast<uint64_t>(sizes_.keys);
      draw_bernoulli_part(in_.rules.stream, rows + c * keys, first, keys, 1 - in_.rules.dropout_p);
    }
    // The padding of a row of weights holds anything.
    if (as_rows_) std::fill_n(kept_.data(), count * width, T{0});
    lay_out(kept_.data(), {rows, keys, 1}, keys, width);
  }

  void compute_scores() {
    const int64_t length = sizes_.key_length;
    if (length == 0) {
      std::fill_n(weights(), capacity_, T{0});
      return;
    }
    T* scaled = columns_.data();
    lay_out(scaled, query, length, as_rows_ ? length : width);
    const auto scale = static_cast<T>(in_.rules.scale);
    for (int64_t i = 0, size = length * (as_rows_ ? count : width); i < size; ++i)
      scaled[i] *= scale;
    if (as_rows_) {
      gemm<T>({count, keys, length, {scaled, length, 1}, key.transposed(), weights(), width});
    } else {
      gemm<T>({keys, width, length, key, by_key(scaled), weights(), width});
    }
  }

  const Attention& in_;
  const AttentionSizes& sizes_;
  bool as_rows_;
  int64_t capacity_;
  bool gathers_ = suits_gathering();
  int64_t item_ = -1;
  AttentionKernels<T> kernels_ = AttentionKernels<T>::best();
  decltype(GemmKernels<T>::copy_matrix) copy_matrix_ = GemmKernels<T>::best().copy_matrix;
  Scratch<T> weights_;
  /// Ones and zeros, laid out like the weights; then room to draw them in.
  Scratch<T> kept_;
  Scratch<T> columns_;
  Scratch<T> gathered_;
};

}  // namespace tapegrad::kernels
