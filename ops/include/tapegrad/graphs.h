#pragma once

#include <tapegrad/indexing.h>
#include <tapegrad/tensor.h>

#include <memory>
#include <optional>

// Gather rows, combine them and reduce them, in one pass that stores no row for each edge:
//
//   Graph graph(source, destination, nodes);
//   Tensor shares = edge_softmax(leaky_relu(send_uv(left, right, graph)), graph);  // [E, heads]
//   Tensor out = send_ue_recv(h, unsqueeze(shares, -1), graph, {.message = Message::Mul});
//
// Ids are Int32 or Int64, and never negative. Axes after the first broadcast, and dtypes promote.
// A node, segment or bag that receives nothing is 0.
namespace tapegrad {

namespace detail {
class EdgeList;
}  // namespace detail

/// An immutable list of directed edges, which may repeat, loop and come in any order. A tensor with
/// a row for each edge is in the order given. Copies are cheap, and threads may share one.
class Graph {
 public:
  /// Edge k leads from node `source[k]` to node `destination[k]`. Both are checked and copied.
  Graph(const Tensor& source, const Tensor& destination, int64_t nodes);
  /// The same from one set of nodes to another.
  Graph(const Tensor& source, const Tensor& destination, int64_t sources, int64_t destinations);

  // A move copies, so that no Graph is ever left without its edges.
  Graph(const Graph&) = default;
  Graph& operator=(const Graph&) = default;

  int64_t num_edges() const noexcept;
  int64_t num_sources() const noexcept;
  int64_t num_destinations() const noexcept;

  /// Copies of the ids, as Int64 [edges].
  Tensor source() const;
  Tensor destination() const;

 private:
  friend class detail::EdgeList;

  std::shared_ptr<const detail::EdgeList> edges_;
};

/// How an edge combines its two operands.
enum class Message { Add, Sub, Mul, Div };

struct SendURecvOptions {
  /// Add, Mean, Amax or Amin. Ties share a gradient evenly, and NaN propagates.
  Reduce reduce = Reduce::Add;
};

/// Row d reduces `x[s]` over the edges from s to d.
Tensor send_u_recv(const Tensor& x, const Graph& graph, const SendURecvOptions& options = {});

struct SendUeRecvOptions {
  Message message = Message::Add;
  Reduce reduce = Reduce::Add;
};

/// Row d reduces `message(x[s], e[k])` over the edges k from s to d.
Tensor send_ue_recv(const Tensor& x, const Tensor& e, const Graph& graph,
                    const SendUeRecvOptions& options = {});

struct SendUvOptions {
  Message message = Message::Add;
};

/// Row k is `message(x[s], y[d])`, for edge k from s to d.
Tensor send_uv(const Tensor& x, const Tensor& y, const Graph& graph,
               const SendUvOptions& options = {});

/// Row k is the sum of `x[s] * y[d]` over the last axis, for edge k from s to d.
Tensor edge_dot(const Tensor& x, const Tensor& y, const Graph& graph);

/// The softmax over the edges into each node, of scores with a row for each edge.
Tensor edge_softmax(const Tensor& scores, const Graph& graph);

/// Row i reduces the rows of x whose id is i. The ids may come in any order. There are `count`
/// segments, or else the largest id plus 1.
Tensor segment_sum(const Tensor& x, const Tensor& ids, std::optional<int64_t> count = {});
Tensor segment_mean(const Tensor& x, const Tensor& ids, std::optional<int64_t> count = {});
Tensor segment_max(const Tensor& x, const Tensor& ids, std::optional<int64_t> count = {});
Tensor segment_min(const Tensor& x, const Tensor& ids, std::optional<int64_t> count = {});

/// The softmax over the rows of each segment, shaped like x.
Tensor segment_softmax(const Tensor& x, const Tensor& ids, std::optional<int64_t> count = {});

struct EmbeddingBagOptions {
  Reduce reduce = Reduce::Mean;
  /// Where each bag starts in a 1-D index. Without them, each row of a 2-D index is a bag.
  Tensor offsets = {};
  /// A factor for each id, shaped like the index. It needs `Reduce::Add`.
  Tensor weights = {};
  /// This id is left out of its bag, and of the mean's count. A negative one counts from the end.
  std::optional<int64_t> padding_idx = std::nullopt;
};

/// Reduces the rows of the 2-D `table` that each bag of `index` lists, to [bags, width].
Tensor embedding_bag(const Tensor& index, const Tensor& table,
                     const EmbeddingBagOptions& options = {});

}  // namespace tapegrad
