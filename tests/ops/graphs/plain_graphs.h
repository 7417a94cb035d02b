#pragma once

#include <tapegrad/graphs.h>

#include <optional>

#include "tests/support/array.h"

// The ops on graphs, segments and bags as plain loops, which store a row for each edge.
namespace test {

/// `x[ids]`.
Array plain_rows(const Array& x, const Array& ids);

/// Row by row, with the axes after the first aligned from the last.
Array plain_messages(const Array& a, const Array& b, tg::Message message);

/// Row i reduces the rows whose id is i. Without a count, there are as many as the ids need.
Array plain_segments(const Array& x, const Array& ids, std::optional<int64_t> count,
                     tg::Reduce reduce);

Array plain_segment_softmax(const Array& x, const Array& ids);

/// The sums of `a * b` over the last axis of their rows.
Array plain_row_dots(const Array& a, const Array& b);

/// `offsets` and `weights` may be null.
Array plain_embedding_bag(const Array& index, const Array& table, tg::Reduce reduce,
                          const Array* offsets, const Array* weights,
                          std::optional<int64_t> padding);

}  // namespace test
