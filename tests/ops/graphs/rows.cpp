#include <tapegrad/graphs.h>

#include <array>

#include "tests/ops/graphs/plain_graphs.h"
#include "tests/ops/table/op_table.h"

namespace test {

template <>
inline constexpr auto kEnumNames<tg::Message> = std::array{"add", "sub", "mul", "div"};

namespace {

using tg::Message;

/// A Graph as an argument of a row's call.
struct GraphOf {
  Tensor source, destination;
  int64_t sources, destinations;

  operator tg::Graph() const { return {source, destination, sources, destinations}; }
  std::string keywords(PythonArguments& python) const {
    return "Graph(" + python.list(source, destination, sources, destinations) + ")";
  }
};

/// The sizes of a row's graph. Its ids are the last two operands.
struct Nodes {
  int64_t sources, destinations;

  GraphOf graph(const Tensors& in) const {
    return {in.end()[-2], in.end()[-1], sources, destinations};
  }

  Sample with_edges(Sample operands, int64_t edges) const {
    operands.insert(operands.end(),
                    {indices({edges}, 0, sources), indices({edges}, 0, destinations)});
    return operands;
  }
};

constexpr Nodes kFewNodes{4, 3};
constexpr Nodes kManyNodes{1000, 1000};
constexpr int64_t kManyEdges = 3001;

/// Five edges among kFewNodes, with a repeat, and a node without edges at each end.
Sample with_five_edges(Sample operands) {
  operands.insert(operands.end(),
                  {indices_of({5}, {3, 0, 1, 3, 0}), indices_of({5}, {2, 0, 2, 2, 2})});
  return operands;
}

/// Away from zero, as a divisor must be.
Input factors(const Shape& shape) { return numbers(shape, 1, 3); }

constexpr Excuse kRoundedTies{"rounded ties", kHuge | kTiny | kMixed | kNotFinite,
                              Excuse::Covers::Gradients};

bool keeps_an_extreme(tg::Reduce reduce) {
  return reduce == tg::Reduce::Amax || reduce == tg::Reduce::Amin;
}

DTypes dtypes_for(tg::Reduce reduce, Message message = Message::Add) {
  return (keeps_an_extreme(reduce) ? kReals : kAllDTypes) &
         (message == Message::Sub ? ~kBool : kAllDTypes);
}

Row& send_u_recv_row(Nodes nodes, tg::Reduce reduce) {
  return op(OP(send_u_recv, in[0], nodes.graph(in), OPTION(reduce, reduce)),
            [=](const Arrays& in) {
              return plain_segments(plain_rows(in[0], in[1]), in[2], nodes.destinations, reduce);
            })
      .dtypes(dtypes_for(reduce))
      .excused(kPartialSums)
      .sample(nodes.with_edges({numbers({nodes.sources, 0})}, 2));
}

Row& send_ue_recv_row(Nodes nodes, Message message, tg::Reduce reduce) {
  return op(OP(send_ue_recv, in[0], in[1], nodes.graph(in),
               OPTION(message, message) + OPTION(reduce, reduce)),
            [=](const Arrays& in) {
              return plain_segments(plain_messages(plain_rows(in[0], in[2]), in[1], message), in[3],
                                    nodes.destinations, reduce);
            })
      .dtypes(dtypes_for(reduce, message))
      .excused(kPartialSums)
      .sample(nodes.with_edges({numbers({nodes.sources, 0}), factors({0})}, 0));
}

Row& send_uv_row(Nodes nodes, Message message) {
  return op(OP(send_uv, in[0], in[1], nodes.graph(in), OPTION(message, message)),
            [=](const Arrays& in) {
              return plain_messages(plain_rows(in[0], in[2]), plain_rows(in[1], in[3]), message);
            })
      .dtypes(dtypes_for(tg::Reduce::Add, message))
      .excused(kPartialSums)
      .sample(nodes.with_edges({numbers({nodes.sources, 0}), factors({nodes.destinations, 0})}, 0));
}

Row& edge_dot_row(Nodes nodes) {
  return op(OP(edge_dot, in[0], in[1], nodes.graph(in)),
            [](const Arrays& in) {
              return plain_row_dots(plain_rows(in[0], in[2]), plain_rows(in[1], in[3]));
            })
      .excused(kPartialSums)
      .sample(nodes.with_edges({numbers({nodes.sources, 0}), numbers({nodes.destinations, 0})}, 2));
}

Row& edge_softmax_row(Nodes nodes) {
  return op(OP(edge_softmax, in[0], nodes.graph(in)),
            [](const Arrays& in) { return plain_segment_softmax(in[0], in[2]); })
      .dtypes(kReals)
      .sample(nodes.with_edges({numbers({0, 2})}, 0));
}

void add_rows_on_few_nodes() {
  using enum tg::Reduce;
  constexpr std::array kMessages{Message::Add, Message::Sub, Message::Mul, Message::Div};
  for (const tg::Reduce reduce : {Add, Mean, Amax, Amin}) {
    send_u_recv_row(kFewNodes, reduce)
        .sample(with_five_edges({numbers({4})}))
        .sample(with_five_edges({numbers({4, 19})}))
        .refuses<tg::ShapeError>(with_five_edges({numbers({3, 2})}), "each of the graph's 4 source")
        .refuses<tg::ShapeError>(with_five_edges({numbers({})}), "x has shape []")
        .refuses<tg::ValueError>(with_five_edges({numbers({4})}),
                                 CALL(tg::send_u_recv(in[0], kFewNodes.graph(in), {Mul})),
                                 "reduce is Mul");
    for (const Message message : kMessages) {
      Row& row = send_ue_recv_row(kFewNodes, message, reduce);
      if (keeps_an_extreme(reduce)) row.excused(kRoundedTies);
      row.sample(with_five_edges({numbers({4, 5}), factors({5})}))
          .sample(with_five_edges({numbers({4, 2, 1}), factors({5, 3})}))
          .refuses<tg::ShapeError>(with_five_edges({numbers({4}), factors({4})}), "graph's 5 edges")
          .refuses<tg::ShapeError>(with_five_edges({numbers({4, 2, 3}), factors({5, 2})}),
                                   "unsqueeze");
    }
  }
  for (const Message message : kMessages) {
    send_uv_row(kFewNodes, message)
        .sample(with_five_edges({numbers({4, 2}), factors({3, 2})}))
        .sample(with_five_edges({numbers({4, 2, 1}), factors({3, 5})}))
        .refuses<tg::ShapeError>(with_five_edges({numbers({4}), factors({4})}), "3 destination")
        .refuses<tg::ValueError>(with_five_edges({numbers({4}), factors({3})}),
                                 CALL(tg::send_uv(in[0], in[1], kFewNodes.graph(in), {Message{4}})),
                                 "message is 4");
  }
  edge_dot_row(kFewNodes)
      .sample(with_five_edges({numbers({4, 19}), numbers({3, 19})}))
      .sample(with_five_edges({numbers({4, 2, 4}), numbers({3, 4})}))
      .sample(with_five_edges({numbers({4}), numbers({3})}))
      .refuses<tg::ShapeError>(with_five_edges({numbers({4, 2}), numbers({3, 3})}), "broadcast");
  edge_softmax_row(kFewNodes)
      .sample(with_five_edges({numbers({5})}))
      .sample(with_five_edges({numbers({5, 2, 9})}))
      .refuses<tg::ShapeError>(with_five_edges({numbers({4})}), "graph's 5 edges");
}

/// Each timed call makes its Graph too.
void add_rows_on_many_nodes() {
  constexpr Nodes kNodes = kManyNodes;
  const auto timed = [=](const std::function<Sample(int64_t)>& for_edges) {
    return [=](int64_t n) { return kNodes.with_edges(for_edges(40 * n), 40 * n); };
  };
  for (const tg::Reduce reduce : {tg::Reduce::Add, tg::Reduce::Mean, tg::Reduce::Amax}) {
    send_u_recv_row(kNodes, reduce)
        .large(kNodes.with_edges({numbers({1000, 21})}, kManyEdges))
        .timed(timed([](int64_t) {
          return Sample{numbers({1000, 48})};
        }));
  }
  send_ue_recv_row(kNodes, Message::Mul, tg::Reduce::Add)
      .large(kNodes.with_edges({numbers({1000, 2, 9}), factors({kManyEdges, 2, 1})}, kManyEdges))
      .timed(timed([](int64_t edges) {
        return Sample{numbers({1000, 48}), factors({edges})};
      }))
      .timed(timed([](int64_t edges) {
        return Sample{numbers({1000, 4, 12}), factors({edges, 4, 1})};
      }));
  send_ue_recv_row(kNodes, Message::Add, tg::Reduce::Mean).timed(timed([](int64_t edges) {
    return Sample{numbers({1000, 24}), factors({edges, 24})};
  }));
  send_uv_row(kNodes, Message::Add)
      .large(kNodes.with_edges({numbers({1000, 9}), factors({1000, 9})}, kManyEdges))
      .timed(timed([](int64_t) {
        return Sample{numbers({1000, 6}), factors({1000, 6})};
      }));
  edge_dot_row(kNodes)
      .large(kNodes.with_edges({numbers({1000, 21}), numbers({1000, 21})}, kManyEdges))
      .timed(timed([](int64_t) {
        return Sample{numbers({1000, 48}), numbers({1000, 48})};
      }));
  edge_softmax_row(kNodes)
      .large(kNodes.with_edges({numbers({kManyEdges, 9})}, kManyEdges))
      .timed(timed([](int64_t edges) {
        return Sample{numbers({edges, 6})};
      }));
}

void add_segment_rows() {
  for (const std::optional<int64_t> count : {std::optional<int64_t>(), std::optional<int64_t>(4)}) {
    const auto reducing = [=](OpCall call, tg::Reduce reduce) {
      return &op(std::move(call), [=](const Arrays& in) {
                return plain_segments(in[0], in[1], count, reduce);
              }).dtypes(dtypes_for(reduce));
    };
    for (Row* row : {reducing(OP(segment_sum, in[0], in[1], count), tg::Reduce::Add),
                     reducing(OP(segment_mean, in[0], in[1], count), tg::Reduce::Mean),
                     reducing(OP(segment_max, in[0], in[1], count), tg::Reduce::Amax),
                     reducing(OP(segment_min, in[0], in[1], count), tg::Reduce::Amin),
                     &op(OP(segment_softmax, in[0], in[1], count), [](const Arrays& in) {
                        return plain_segment_softmax(in[0], in[1]);
                      }).dtypes(kReals)}) {
      row->sample({numbers({5}), indices_of({5}, {2, 0, 2, 2, 0})})
          .sample({numbers({4, 17}), indices_of({4}, {0, 2, 2, 2})})
          .sample({numbers({0, 2}), indices({0}, 0, 1)})
          .refuses<tg::IndexError>({numbers({2}), indices_of({2}, {0, -1})}, "ids[1] is -1")
          .refuses<tg::ShapeError>({numbers({3}), indices({2}, 0, 2)}, "each of the 2 ids")
          .refuses<tg::ShapeError>({numbers({2}), indices({2, 1}, 0, 2)}, "one axis")
          .refuses<tg::DTypeError>({numbers({2}), numbers({2})}, "ids is Float32");
      if (count) {
        row->refuses<tg::IndexError>({numbers({2}), indices_of({2}, {4, 0})},
                                     "ids[0] is 4, outside [0, 4) for 4 segments");
      } else {
        row->large({numbers({2001, 11}), indices({2001}, 0, 300)})
            .timed(BY_ROWS(numbers({10 * n, 48}), indices({10 * n}, 0, n)))
            .timed(BY_ROWS(numbers({250 * n}), indices({250 * n}, 0, 5 * n)));
      }
    }
  }
}

/// The operands are the index, the table, and perhaps the offsets and then the weights.
Row& embedding_bag_row(tg::Reduce reduce, std::optional<int64_t> padding) {
  const auto how = OPTION(reduce, reduce) + OPTION(padding_idx, padding);
  const auto optional = [](const Arrays& in, size_t place) {
    return place < in.size() ? &in[place] : nullptr;
  };
  return op(OP(embedding_bag, in[0], in[1],
               how + OPTION(offsets, if_given(in, 2)) + OPTION(weights, if_given(in, 3))),
            [=](const Arrays& in) {
              return plain_embedding_bag(in[0], in[1], reduce, optional(in, 2), optional(in, 3),
                                         padding);
            })
      .dtypes(dtypes_for(reduce));
}

void add_embedding_bag_rows() {
  using enum tg::Reduce;
  const Input ids = indices_of({5}, {3, 0, 3, 1, 3});
  const Input table = numbers({4, 5});
  const Input offsets = indices_of({4}, {0, 3, 3, 4});
  for (const tg::Reduce reduce : {Mean, Add, Amax, Amin}) {
    for (const std::optional<int64_t> padding :
         {std::optional<int64_t>(), std::optional<int64_t>(-1)}) {
      Row& row = embedding_bag_row(reduce, padding)
                     .sample({indices_of({2, 3}, {1, 0, 3, 3, 2, 2}), table})
                     .sample({indices_of({1, 2}, {8, 1}), numbers({9, 2})})
                     .sample({ids, table, offsets})
                     .sample({indices({2, 0}, 0, 4), table});
      if (reduce == Add) {
        row.sample({ids, table, offsets, numbers({5})})
            .sample({indices({4, 7}, 0, 9), numbers({9, 5})})
            .excused(kPartialSums);
      }
      if (reduce == Amin) continue;
      row.large({indices({100, 20}, 0, 500), numbers({500, 21})});
      if (!padding || reduce == Mean) {
        row.timed(BY_ROWS(indices({n, 20}, 0, 4 * n), numbers({4 * n, 96})));
      }
    }
  }
  embedding_bag_row(Mean, {})
      .sample({indices({0, 2}, 0, 4), table})
      .refuses<tg::IndexError>({indices_of({1, 2}, {0, 4}), table}, "index[0, 1] is 4")
      .refuses<tg::IndexError>({indices_of({1, 1}, {-1}), table}, "is -1")
      .refuses<tg::IndexError>({ids, table, indices_of({1}, {1})}, "offsets[0] is 1")
      .refuses<tg::IndexError>({ids, table, indices_of({3}, {0, 3, 2})}, "offsets[2] is 2")
      .refuses<tg::IndexError>({ids, table, indices_of({2}, {0, 6})}, "offsets[1] is 6")
      .refuses<tg::IndexError>({indices({1, 1}, 0, 4), table},
                               CALL(tg::embedding_bag(in[0], in[1], {.padding_idx = 4})),
                               "padding_idx is 4")
      .refuses<tg::ShapeError>({ids, table}, "without offsets")
      .refuses<tg::ShapeError>({indices({2, 2}, 0, 4), table, offsets}, "with offsets")
      .refuses<tg::ShapeError>({ids, table, indices({0}, 0, 1)}, "no bag")
      .refuses<tg::ShapeError>({ids, numbers({4}), offsets}, "[rows, width]")
      .refuses<tg::ShapeError>({ids, table, offsets, numbers({4})}, "weights has shape [4]")
      .refuses<tg::ValueError>({ids, table, offsets, numbers({5})}, "reduce to be Add")
      .refuses<tg::DTypeError>({ids, table, numbers({1})}, "offsets is Float32");
}

}  // namespace

OP_ROWS(graphs) {
  add_rows_on_few_nodes();
  add_rows_on_many_nodes();
  add_segment_rows();
  add_embedding_bag_rows();
}

}  // namespace test
