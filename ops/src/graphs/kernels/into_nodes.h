#pragma once

#include "ops/src/graphs/kernels/messages.h"

namespace tapegrad::kernels {

/// Whether messages of this shape are scattered in the order given, rather than sorted first.
bool is_scattered(const Pass& pass, const Shape& message);

/// The sums or extremes of a pass into nodes, in the dtype of its messages. The extreme of no
/// messages is unspecified.
Tensor reduce_into_nodes(const Pass& pass, const Shape& message, const Messages& messages);

}  // namespace tapegrad::kernels
