// Internal interface, open to grad_ops/src/indexing/.
#pragma once

#include <tapegrad/indexing.h>

#include "tensor/src/indexing/selection.h"

// Checks the arguments of the named indexing ops and lowers them: see Note [Selections]. A read,
// the write that mirrors it and the gradients of both share one function here.
namespace tapegrad {

/// index_select, index_add, index_copy and index_fill.
Ref<Selection> select_slices(const Shape& source, const Tensor& index, int64_t axis);

/// gather and scatter.
Ref<Selection> select_listed_slices(const Shape& source, const Tensor& index, int64_t axis);

/// gather_nd and scatter_nd_add.
Ref<Selection> select_by_coordinates(const Shape& source, const Tensor& index);

/// How an index that is to pick along one axis must match the source on the other axes.
enum class OffAxis { NoLarger, BroadcastsToSource, BroadcastsBothWays };

/// take_along_axis and put_along_axis. A 0-d source or index counts as shape [1].
Ref<Selection> select_along_axis(const Shape& source, const Tensor& index, int64_t axis,
                                 OffAxis rule, bool allows_negative = true);

/// take_along_axis, whose result is 0-d if the index is.
Ref<Selection> select_to_take_along_axis(const Shape& source, const Tensor& index, int64_t axis,
                                         const TakeAlongAxisOptions& options);

/// index_sample.
Ref<Selection> select_samples(const Shape& source, const Tensor& index);

/// take.
Ref<Selection> select_flat(const Shape& source, const Tensor& index, TakeMode mode);

/// masked_select, masked_fill and masked_scatter. The mask broadcasts to the source.
Ref<Selection> select_masked(const Shape& source, const Tensor& mask);

/// The row of a table that `padding_idx` names.
int64_t checked_padding_row(int64_t padding_idx, const Shape& table);

struct EmbeddingRows {
  Ref<Selection> in_table;
  /// The padding among the rows of the result; null without a padding id.
  Ref<Selection> padding;
};
EmbeddingRows select_embedding_rows(const Shape& table, const Tensor& index,
                                    const EmbeddingOptions& options);

}  // namespace tapegrad
