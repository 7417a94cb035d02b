#pragma once

#include <tapegrad/graphs.h>
#include <tapegrad/tensor.h>

#include <optional>

// The backward kernels of the ops on graphs, segments and bags, for frameworks that keep their own
// tape. NAME_grad takes NAME's tensors and graph, then `out_grad` with the shape and dtype of
// NAME's result, then the rest. They are differentiable themselves. The gradient of an integer
// operand beside a floating one is undefined.
namespace tapegrad {

struct SendGrads {
  Tensor x_grad;
  Tensor e_grad;
};

struct EdgeGrads {
  Tensor x_grad;
  Tensor y_grad;
};

Tensor send_u_recv_grad(const Tensor& x, const Graph& graph, const Tensor& out_grad,
                        const SendURecvOptions& options = {});
SendGrads send_ue_recv_grad(const Tensor& x, const Tensor& e, const Graph& graph,
                            const Tensor& out_grad, const SendUeRecvOptions& options = {});
EdgeGrads send_uv_grad(const Tensor& x, const Tensor& y, const Graph& graph, const Tensor& out_grad,
                       const SendUvOptions& options = {});
EdgeGrads edge_dot_grad(const Tensor& x, const Tensor& y, const Graph& graph,
                        const Tensor& out_grad);
Tensor edge_softmax_grad(const Tensor& scores, const Graph& graph, const Tensor& out_grad);

Tensor segment_sum_grad(const Tensor& x, const Tensor& ids, const Tensor& out_grad,
                        std::optional<int64_t> count = {});
Tensor segment_mean_grad(const Tensor& x, const Tensor& ids, const Tensor& out_grad,
                         std::optional<int64_t> count = {});
Tensor segment_max_grad(const Tensor& x, const Tensor& ids, const Tensor& out_grad,
                        std::optional<int64_t> count = {});
Tensor segment_min_grad(const Tensor& x, const Tensor& ids, const Tensor& out_grad,
                        std::optional<int64_t> count = {});
Tensor segment_softmax_grad(const Tensor& x, const Tensor& ids, const Tensor& out_grad,
                            std::optional<int64_t> count = {});

struct BagGrads {
  /// Dense.
  Tensor table_grad;
  /// Undefined without weights.
  Tensor weights_grad;
};

BagGrads embedding_bag_grad(const Tensor& index, const Tensor& table, const Tensor& out_grad,
                            const EmbeddingBagOptions& options = {});

}  // namespace tapegrad
