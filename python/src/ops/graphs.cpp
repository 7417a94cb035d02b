// Graph, the ops on graphs, segments and bags, and their backward kernels.

#include <tapegrad/graphs.h>
#include <tapegrad/graphs_grad.h>

#include "python/src/binding/binder.h"

namespace tapegrad::python {

template <>
inline constexpr const char* kTakes<Graph> = "Graph";
template <>
inline constexpr const char* kTakes<Message> = "Message";

const Graph& read(Argument argument, As<Graph>) {
  const Graph& graph = read_instance<Graph>(argument, "a Graph");
  argument.call.work *= static_cast<double>(graph.num_edges() + graph.num_destinations() + 1);
  return graph;
}

Message read(Argument argument, As<Message>) {
  return static_cast<Message>(read_choice(argument, {"add", "sub", "mul", "div"}));
}

namespace {

using Count = std::optional<int64_t>;

void construct_graph(nb::handle self, In source, In destination, Count sources, Count destinations,
                     Count nodes) {
  if (!nb::isinstance<Graph>(self) || nb::inst_ready(self)) {
    throw ValueError("Graph: __init__ needs a new Graph, since one that is made never changes");
  }
  if (nodes ? sources || destinations : !sources) {
    throw ValueError("Graph: pass the number of nodes, or else of sources and of destinations");
  }
  const int64_t first = nodes ? *nodes : *sources;
  const auto make = [&] { return Graph(source, destination, first, destinations.value_or(first)); };
  new (nb::inst_ptr<Graph>(self)) Graph(source.numel() >= kLongWork ? without_gil(make) : make());
  nb::inst_mark_ready(self);
}

void bind_graph(const nb::module_& module) {
  const nb::class_<Graph> type(
      module, "Graph", "An immutable list of directed edges, checked once. Threads may share one.");
  const Binder bind(module, type);
  bind.method("__init__(graph, source, destination, sources=None, destinations=None, nodes=None)",
              "Edge k leads from source[k] to destination[k]. Takes the number of nodes, or for "
              "two sets of nodes the number of sources and of destinations.",
              construct_graph);
  bind.method("num_edges(graph)", "The number of edges.",
              [](const Graph& graph) { return graph.num_edges(); });
  bind.method("num_sources(graph)", "The number of nodes that edges may lead from.",
              [](const Graph& graph) { return graph.num_sources(); });
  bind.method("num_destinations(graph)", "The number of nodes that edges may lead to.",
              [](const Graph& graph) { return graph.num_destinations(); });
  bind.method("source(graph)", "A copy of each edge's source, as int64.",
              [](const Graph& graph) { return graph.source(); });
  bind.method("destination(graph)", "A copy of each edge's destination, as int64.",
              [](const Graph& graph) { return graph.destination(); });
  bind.method("__repr__(graph)", "", [](const Graph& graph) {
    return "Graph(edges=" + std::to_string(graph.num_edges()) +
           ", sources=" + std::to_string(graph.num_sources()) +
           ", destinations=" + std::to_string(graph.num_destinations()) + ")";
  });
  bind.method("__reduce__(graph) -> tuple[Any, ...]", "", [](Argument self) -> nb::object {
    const Graph& graph = read(self, As<Graph>());
    return package_attribute("_copying", "reduce_to_arguments")(
        self.value, nb::type<Graph>(), to_python(graph.source()), to_python(graph.destination()),
        graph.num_sources(), graph.num_destinations());
  });
}

void bind_graph_ops(const Binder& bind) {
  bind.op("send_u_recv(x, graph, reduce='add')", "Row d reduces x[s] over the edges from s to d.",
          [](In x, const Graph& graph, Reduce reduce) { return send_u_recv(x, graph, {reduce}); });
  bind.op("send_ue_recv(x, e, graph, message='add', reduce='add')",
          "Row d reduces message(x[s], e[k]) over the edges k from s to d.",
          [](In x, In e, const Graph& graph, Message message, Reduce reduce) {
            return send_ue_recv(x, e, graph, {message, reduce});
          });
  bind.op("send_uv(x, y, graph, message='add')",
          "Row k is message(x[s], y[d]), for edge k from s to d.",
          [](In x, In y, const Graph& graph, Message message) {
            return send_uv(x, y, graph, {message});
          });
  bind.op("edge_dot(x, y, graph)",
          "Row k is the sum of x[s] * y[d] over the last axis, for edge k from s to d.", edge_dot);
  bind.op("edge_softmax(scores, graph)", "The softmax over the edges into each node.",
          edge_softmax);

  bind.op("segment_sum(x, ids, count=None)", "Row i sums the rows whose id is i.", segment_sum);
  bind.op("segment_mean(x, ids, count=None)", "Row i averages the rows whose id is i.",
          segment_mean);
  bind.op("segment_max(x, ids, count=None)", "Row i is the maximum of the rows whose id is i.",
          segment_max);
  bind.op("segment_min(x, ids, count=None)", "Row i is the minimum of the rows whose id is i.",
          segment_min);
  bind.op("segment_softmax(x, ids, count=None)", "The softmax over the rows that share an id.",
          segment_softmax);

  bind.op(
      "embedding_bag(index, table, reduce='mean', offsets=None, weights=None, padding_idx=None)",
      "Reduces the rows of table that each bag lists. A bag is a row of a 2-D index, or starts "
      "at one of the offsets in a 1-D one.",
      [](In index, In table, Reduce reduce, Maybe offsets, Maybe weights, Count padding_idx) {
        return embedding_bag(index, table,
                             {reduce, or_undefined(offsets), or_undefined(weights), padding_idx});
      });
}

void bind_graph_gradients(const Binder& bind) {
  const char* doc = "The gradient of the op's operand, given that of its result.";
  bind.function("send_u_recv_grad(x, graph, out_grad, reduce='add')", doc,
                [](In x, const Graph& graph, In out_grad, Reduce reduce) {
                  return send_u_recv_grad(x, graph, out_grad, {reduce});
                });
  bind.function("edge_softmax_grad(scores, graph, out_grad)", doc, edge_softmax_grad);
  bind.function("segment_sum_grad(x, ids, out_grad, count=None)", doc, segment_sum_grad);
  bind.function("segment_mean_grad(x, ids, out_grad, count=None)", doc, segment_mean_grad);
  bind.function("segment_max_grad(x, ids, out_grad, count=None)", doc, segment_max_grad);
  bind.function("segment_min_grad(x, ids, out_grad, count=None)", doc, segment_min_grad);
  bind.function("segment_softmax_grad(x, ids, out_grad, count=None)", doc, segment_softmax_grad);

  doc = "The gradients of the op's two operands, given that of its result.";
  bind.function(
      "send_ue_recv_grad(x, e, graph, out_grad, message='add', reduce='add') -> SendGrads", doc,
      [](In x, In e, const Graph& graph, In out_grad, Message message, Reduce reduce) {
        const SendGrads grads = send_ue_recv_grad(x, e, graph, out_grad, {message, reduce});
        return TensorTuple{"SendGrads", {grads.x_grad, grads.e_grad}};
      });
  bind.function("send_uv_grad(x, y, graph, out_grad, message='add') -> EdgeGrads", doc,
                [](In x, In y, const Graph& graph, In out_grad, Message message) {
                  const EdgeGrads grads = send_uv_grad(x, y, graph, out_grad, {message});
                  return TensorTuple{"EdgeGrads", {grads.x_grad, grads.y_grad}};
                });
  bind.function("edge_dot_grad(x, y, graph, out_grad) -> EdgeGrads", doc,
                [](In x, In y, const Graph& graph, In out_grad) {
                  const EdgeGrads grads = edge_dot_grad(x, y, graph, out_grad);
                  return TensorTuple{"EdgeGrads", {grads.x_grad, grads.y_grad}};
                });
  bind.function(
      "embedding_bag_grad(index, table, out_grad, reduce='mean', offsets=None, weights=None, "
      "padding_idx=None) -> BagGrads",
      doc,
      [](In index, In table, In out_grad, Reduce reduce, Maybe offsets, Maybe weights,
         Count padding_idx) {
        const BagGrads grads =
            embedding_bag_grad(index, table, out_grad,
                               {reduce, or_undefined(offsets), or_undefined(weights), padding_idx});
        return TensorTuple{"BagGrads", {grads.table_grad, grads.weights_grad}};
      });
}

}  // namespace

void bind_graphs(const Binder& bind) {
  bind_graph(bind.module());
  bind_graph_ops(bind);
  bind_graph_gradients(bind);
}

}  // namespace tapegrad::python
