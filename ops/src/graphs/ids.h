#pragma once

#include <optional>

#include "ops/src/graphs/edge_list.h"

// Turns users' ids into the ends of an EdgeList. `name` is that of the argument.
namespace tapegrad {

/// Throws DTypeError unless they are Int32 or Int64, and ShapeError unless they have one axis.
void check_id_list(const char* name, const Tensor& ids);

/// A flat copy of ids of any shape. Throws IndexError for the first outside [0, count). `counted`
/// says in messages what there are `count` of; without a count there are as many as the ids need.
EdgeList::End checked_ids(const char* name, const Tensor& ids, std::optional<int64_t> count,
                          const char* counted);

/// Throws ValueError unless a count of nodes or edges is one that 32-bit ids can hold.
int64_t checked_count(int64_t count, const char* counted);

}  // namespace tapegrad
