#pragma once

#include <tapegrad/sorting.h>

namespace tapegrad::kernels {

/// The first `count` positions along `axis` in a stable sort of x, and if asked their values.
TopkResult first_in_order(const Tensor& x, int64_t axis, int64_t count, bool descending,
                          bool with_values);

struct RowOrder {
  Tensor order;
  /// Bool: whether each row in that order differs from the next. NaNs count as equal.
  Tensor differs;
};

/// A stable sort of a matrix's rows, by the first elements that differ.
RowOrder order_of_rows(const Tensor& x);

}  // namespace tapegrad::kernels
