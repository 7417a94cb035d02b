#pragma once

#include <tapegrad/indexing.h>

#include <vector>

#include "distributed/src/channel.h"

// Transfers of tensors that the ranks have agreed on. Call them under a NoGradGuard.
namespace tapegrad::detail {

/// A new 1-D tensor with all their elements, end to end.
Tensor pack(const std::vector<Tensor>& tensors);

/// Views of `packed` with the shapes of `like`.
std::vector<Tensor> unpack(const Tensor& packed, const std::vector<Tensor>& like);

/// Overwrites `packed` with its reduction over the ranks. Each element is worked out by one rank
/// and sent to the rest: MPI's own reductions neither promise equal bits nor know every dtype.
void reduce_packed(Channel& channel, const Tensor& packed, Reduce reduce);

/// Every rank's `packed`, whose lengths are given.
Tensor gather_packed(Channel& channel, const Tensor& packed, const Counts& lengths);

}  // namespace tapegrad::detail
