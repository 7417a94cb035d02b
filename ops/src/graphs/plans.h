// Internal interface, open to grad_ops/src/graphs/.
#pragma once

#include "ops/src/graphs/pass.h"

// Checks the arguments of each op and lowers them: see Note [Passes over edges]. An op and its
// backward kernel share one function here.
namespace tapegrad {

Pass plan_send_u_recv(const Tensor& x, const Edges& edges, Reduce reduce);
Pass plan_send_ue_recv(const Tensor& x, const Tensor& e, const Edges& edges,
                       const SendUeRecvOptions& options);
Pass plan_send_uv(const Tensor& x, const Tensor& y, const Edges& edges, Message message);
Pass plan_edge_dot(const Tensor& x, const Tensor& y, const Edges& edges);

/// The edges from each row of x to its segment.
Edges segments_of(const Tensor& x, const Tensor& ids, std::optional<int64_t> count);
Pass plan_segment_reduction(const Tensor& x, const Edges& segments, Reduce reduce);

/// The dtype of the softmax of these scores.
DType checked_softmax_dtype(const Tensor& scores, const Edges& edges);

struct BagsPlan {
  Pass pass;
  /// The flat positions of the ids that are not padding. Undefined if all are kept.
  Tensor kept;
};
BagsPlan plan_embedding_bag(const Tensor& index, const Tensor& table,
                            const EmbeddingBagOptions& options);

}  // namespace tapegrad
