// Internal interface, open to grad_ops/src/attention/.
#pragma once

#include <tapegrad/tensor.h>

#include <cstdint>
#include <optional>

#include "tensor/src/random/philox.h"

// Note [Attention]
// Queries are processed in blocks. A block's weights stay in the cache, are never saved, and are
// recomputed for backward. A block's scores are stored with a row for each key, so that the softmax
// runs down the columns and needs no horizontal sums. A few queries, as in decoding, would leave
// most lanes of those columns empty, so in the forward pass each of them has a row instead.
// Which weights dropout keeps is not saved either: each block draws its part of one random stream.
//
// A weight of zero must cancel an infinity or a NaN, and a matrix product does not. So a result
// that is not finite is computed again with care, and what is still not finite then is taken from
// Float64: see Note [Quick, then careful]. The elements that were right keep their bits.
namespace tapegrad::kernels {

struct AttentionRules {
  double scale;
  /// If causal, query i sees keys 0 to `diagonal + i`, which may be none.
  std::optional<int64_t> diagonal;
  double dropout_p;
  /// Has a word for each weight of [..., L, S], with the batch axes of the result.
  Stream stream;

  bool drops() const { return dropout_p > 0; }
  double kept_factor() const { return dropout_p < 1 ? 1 / (1 - dropout_p) : 1; }
};

/// Floating operands of one compute dtype, with any strides and at least one key.
struct Attention {
  Tensor query;
  Tensor key;
  Tensor value;
  /// Added to the scores, unless undefined. Its last two axes have their full sizes.
  Tensor mask;
  AttentionRules rules;
  bool careful = false;
};

/// The same operands in Float64, for the last attempt.
Attention widest_operands(const Attention& operands);

/// Replaces the elements of the contiguous Float32 x that are not finite by those of `wide`.
void mend_from(const Tensor& x, const Tensor& wide);

/// `out` is contiguous and not empty, and the operands' batch axes broadcast to its own. It has
/// their dtype or their compute dtype.
void attend(const Tensor& out, const Attention& operands);

/// A block's width is a multiple of this, and no vector has more lanes.
inline constexpr int64_t kQueryUnit = 16;

/// Vector kernels over contiguous [keys, width], on one thread.
template <class T>
struct AttentionKernels {
  /// Turns scores into weights. Column c sees only the keys up to `last_visible + c`. The mask is
  /// laid out like the scores, or null. A column whose scores overflow becomes NaN.
  void (*softmax)(T* scores, const T* mask, int64_t keys, int64_t width, int64_t last_visible);

  /// The same for the contiguous scores of one query, which sees the first `visible` keys.
  /// They are padded to a multiple of `kQueryUnit`.
  void (*softmax_row)(T* scores, const T* mask, int64_t keys, int64_t visible);

  /// Writes `from * factor`, or zero where `kept` is. The count is a multiple of `kQueryUnit`.
  void (*drop)(T* to, const T* from, const T* kept, int64_t count, T factor);

  static AttentionKernels best();
};

}  // namespace tapegrad::kernels
