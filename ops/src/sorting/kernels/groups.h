#pragma once

#include <tapegrad/tensor.h>

#include <optional>

namespace tapegrad::kernels {

/// Items in groups of equal ones, which are numbered in sorted order. All three are Int64, and the
/// last two are undefined unless asked for `in_full`.
struct Groups {
  /// The position of each group's first item.
  Tensor firsts;
  /// The group of each item.
  Tensor inverse;
  Tensor counts;
};

/// `order` sorts the items stably, and the Bool `differs` compares each there with the next.
Groups groups_in_order(const Tensor& order, const Tensor& differs, bool in_full);

/// The groups of a 1-D x without a sort, if it has integers that lie close together.
std::optional<Groups> try_tally(const Tensor& x, bool in_full);

}  // namespace tapegrad::kernels
