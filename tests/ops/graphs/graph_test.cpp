#include <tapegrad/tapegrad.h>

#include <algorithm>
#include <cmath>

#include "ops/src/graphs/kernels/stretches.h"
#include "tests/ops/table/operands.h"
#include "tests/support/expect.h"
#include "tests/support/leaks.h"

namespace test {
namespace {

class Graphs : public LeakChecked {
 protected:
  /// Node 0 sends to 1 twice and to 2, and node 2 to itself.
  static tg::Graph small() { return {tg::tensor({0, 2, 0, 0}), tg::tensor({1, 2, 2, 1}), 3}; }

  /// Every third edge leads to node 7, and every third comes from node 11.
  static tg::Graph with_hubs(int64_t nodes, int64_t edges) {
    tg::Generator generator(0);
    const Tensor source = tg::randint(0, nodes, {edges}, generator);
    const Tensor destination = tg::randint(0, nodes, {edges}, generator);
    source.at(tg::Slice(1, {}, 3)) = 11;
    destination.at(tg::Slice(0, {}, 3)) = 7;
    return {source, destination, nodes};
  }
};

TEST_F(Graphs, RefuseBadIdsByTheirPlace) {
  const Tensor ids = tg::tensor({0, 1, 2});
  EXPECT_TRUE(throws<tg::IndexError>([&] { tg::Graph(ids, ids, 2, 3); },
                                     {"Graph: source[2] is 2, outside [0, 2)"}));
  EXPECT_TRUE(
      throws<tg::IndexError>([&] { tg::Graph(ids, ids - 1, 3); }, {"destination[0] is -1"}));
  EXPECT_TRUE(throws<tg::IndexError>([&] { tg::Graph(ids * (int64_t{1} << 32), ids, 3); },
                                     {"source[1] is 4294967296"}));
  EXPECT_TRUE(throws<tg::ShapeError>([&] { tg::Graph(ids, ids[tg::Slice(1, {})], 3); },
                                     {"3 ids", "destination 2"}));
  EXPECT_TRUE(throws<tg::ShapeError>([&] { tg::Graph(ids, tg::unsqueeze(ids, 1), 3); },
                                     {"[3, 1]", "one axis"}));
  EXPECT_TRUE(throws<tg::DTypeError>([&] { tg::Graph(ids * 1.0, ids, 3); }, {"source is Float32"}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { tg::Graph(ids, ids, -1); }, {"got -1 nodes"}));
  EXPECT_TRUE(
      throws<tg::ValueError>([&] { tg::Graph(ids, ids, int64_t{1} << 31); }, {"2147483647"}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { tg::segment_sum(ids, ids, -1); }, {"got -1 segments"}));
}

TEST_F(Graphs, AreUnaffectedByLaterWritesToTheirIds) {
  const Tensor source = tg::tensor({0, 1, 1}, DType::Int32);
  const Tensor destination = tg::tensor({2, 0, 2}, DType::Int32);
  const tg::Graph graph(source, destination, 2, 3);
  source.at(tg::Ellipsis) = 99;
  destination.at(tg::Ellipsis) = 99;
  graph.source().at(0) = 99;

  const Tensor x = tg::tensor({1.0, 10.0}).requires_grad_();
  const Tensor out = tg::send_u_recv(x, graph);
  tg::sum(out).backward();
  EXPECT_TRUE(has_values(out, {10, 0, 11}));
  EXPECT_TRUE(has_values(x.grad(), {1, 2}));
  EXPECT_TRUE(is_identical(graph.source(), tg::tensor({0, 1, 1})));
  EXPECT_TRUE(is_identical(graph.destination(), tg::tensor({2, 0, 2})));
  EXPECT_EQ((Shape{graph.num_edges(), graph.num_sources(), graph.num_destinations()}),
            (Shape{3, 2, 3}));
}

TEST_F(Graphs, SaveOnlyWhatTheirGradientsUse) {
  const auto backward_after_write = [](tg::SendUeRecvOptions options, bool tracks_e) {
    const Tensor x = tg::ones({3}).requires_grad_() * 2;
    const Tensor e = tg::ones({4}).requires_grad_(tracks_e);
    const Tensor out = tg::send_ue_recv(x, e, small(), options);
    x.at(0) = 5;
    tg::sum(tg::relu_(out)).backward();
  };
  EXPECT_NO_THROW(backward_after_write({tg::Message::Sub, tg::Reduce::Mean}, true));
  EXPECT_NO_THROW(backward_after_write({tg::Message::Mul}, false));
  EXPECT_TRUE(throws<tg::AutogradError>([&] { backward_after_write({tg::Message::Mul}, true); },
                                        {"send_ue_recv saved"}));
  EXPECT_TRUE(throws<tg::AutogradError>(
      [&] { backward_after_write({.reduce = tg::Reduce::Amax}, false); }));
}

TEST_F(Graphs, LeaveOutTheMessagesThatLose) {
  const Tensor x = tg::tensor({1.0, 0.0, -HUGE_VAL}).requires_grad_();
  const Tensor e = tg::tensor({2.0, 3.0, 4.0, 2.0}).requires_grad_();
  tg::sum(tg::send_ue_recv(x, e, small(), {tg::Message::Mul, tg::Reduce::Amax})).backward();
  EXPECT_TRUE(has_values(x.grad(), {6, 0, 0}));
  EXPECT_TRUE(has_values(e.grad(), {0.5, 0, 1, 0.5}));
}

TEST_F(Graphs, PromoteTheirOperands) {
  for (const auto& [x_dtype, e_dtype, result] :
       {std::tuple{DType::BFloat16, DType::Float32, DType::Float32},
        {DType::Float32, DType::Float64, DType::Float64},
        {DType::Float64, DType::Complex64, DType::Complex128}}) {
    const Tensor x = tg::full({3, 16}, 2, x_dtype).requires_grad_();
    const Tensor e = tg::tensor({1, 2, 3, 4}, e_dtype).requires_grad_();
    const Tensor out = tg::send_ue_recv(x, e, small(), {tg::Message::Mul});
    out.backward(tg::ones_like(out));
    EXPECT_TRUE(is_close(out[{tg::Slice(), 0}], tg::tensor({0, 10, 10}, result), 0));
    EXPECT_TRUE(is_close(x.grad()[{tg::Slice(), 0}], tg::tensor({8, 0, 2}, x_dtype), 0));
    EXPECT_TRUE(is_close(e.grad(), tg::full({4}, 32, e_dtype), 0));
  }
  const tg::SendGrads grads = tg::send_ue_recv_grad(tg::ones({3}), tg::tensor({1, 2, 3, 4}),
                                                    small(), tg::ones({3}), {tg::Message::Mul});
  EXPECT_TRUE(has_values(grads.x_grad, {8, 0, 2}));
  EXPECT_FALSE(grads.e_grad.defined());
}

TEST_F(Graphs, MeansNeitherOverflowNorDrift) {
  const Tensor ids = tg::tensor({1, 0, 1, 1});
  constexpr int64_t kLarge = INT64_MAX - 10;
  EXPECT_TRUE(is_identical(
      tg::segment_mean(tg::from_vector<int64_t>({kLarge, -3, kLarge + 1, kLarge + 4}), ids),
      tg::from_vector<int64_t>({-3, kLarge + 1})));
  for (const int64_t width : {1, 32}) {
    const Tensor huge = tg::full({4, width}, 0x1p127);
    EXPECT_TRUE(is_close(tg::segment_mean(huge, ids), huge[tg::Slice(0, 2)], 1e-6));
    const Tensor tenths = tg::broadcast_to(tg::full({1, width}, 0.1), {200'000, width});
    EXPECT_TRUE(
        is_close(tg::segment_mean(tenths, tg::arange(200'000) % 2), tenths[tg::Slice(0, 2)], 1e-6));
  }
  const Tensor halves = tg::ones({5000, 16}, DType::BFloat16);
  EXPECT_TRUE(is_identical(tg::segment_sum(halves, tg::zeros({5000}, DType::Int64)),
                           tg::full({1, 16}, 5000, DType::BFloat16)));
}

TEST_F(Graphs, BackwardKernelsCheckTheGradientAndAreDifferentiable) {
  const tg::Graph graph = small();
  EXPECT_TRUE(throws<tg::ShapeError>(
      [&] {
        tg::send_u_recv_grad(tg::ones({3, 2}), graph, tg::ones({3}));
      },
      {"send_u_recv_grad: out_grad has shape [3]"}));
  EXPECT_TRUE(throws<tg::DTypeError>(
      [&] { tg::edge_softmax_grad(tg::ones({4}), graph, tg::ones({4}, DType::Float64)); }));
  const Tensor counts = tg::tensor({0, 1});
  EXPECT_TRUE(throws<tg::DTypeError>([&] { tg::segment_sum_grad(counts, counts, counts); },
                                     {"no gradient"}));

  const Tensors in =
      draw({numbers({3, 2}), numbers({4, 1}, 1, 3), numbers({3, 2})}, DType::Float64);
  const auto all_kernels = [&](const Tensors& x) {
    const tg::SendGrads sent =
        tg::send_ue_recv_grad(x[0], x[1], graph, x[2], {tg::Message::Div, tg::Reduce::Amax});
    const tg::BagGrads bags = tg::embedding_bag_grad(
        graph.source(), x[0], x[2], {tg::Reduce::Add, tg::tensor({0, 1, 3}), tg::flatten(x[1]), 2});
    return Tensors{sent.x_grad,
                   sent.e_grad,
                   bags.table_grad,
                   bags.weights_grad,
                   tg::edge_softmax_grad(x[1], graph, sent.e_grad),
                   tg::edge_dot_grad(x[0], x[2], graph, tg::flatten(x[1])).y_grad};
  };
  const auto report = tg::gradgradcheck(all_kernels, in);
  EXPECT_TRUE(tg::gradcheck(all_kernels, in) && report) << report;
}

TEST_F(Graphs, KeepTheGradientOfFewSourcesAsRows) {
  // Far more rows than ids, and then more ids than rows.
  for (const int64_t repeats : {1, 1000}) {
    for (const tg::Reduce reduce : {tg::Reduce::Mean, tg::Reduce::Amax}) {
      const Tensor table = tg::ones({1000, 16}).requires_grad_();
      tg::sum(tg::embedding_bag(tg::broadcast_to(tg::tensor({3, 700, 0, 3, 3}), {repeats, 5}),
                                table, {.reduce = reduce, .padding_idx = 0}))
          .backward();
      const std::optional<tg::RowGrad> rows = tg::row_grad(table);
      ASSERT_TRUE(rows);
      EXPECT_TRUE(has_values(rows->rows, {3, 700}));
      EXPECT_TRUE(is_close(rows->values[{tg::Slice(), 5}], tg::tensor({0.75, 0.25}) * repeats, 0));
    }
  }
}

TEST_F(Graphs, GiveTheSameBitsAtAnyThreadCountWithHubs) {
  for (const Shape& row : {Shape{1}, Shape{8}, Shape{4, 9}}) {
    tg::Generator generator(1);
    const auto rows = [&](std::vector<int64_t> shape, int64_t count) {
      shape.insert(shape.begin(), count);
      return tg::randn(shape, generator);
    };
    const Tensors operands{rows(row, 300), rows(row, 300)};
    Tensors first;
    for (const int threads : {1, 2, 5}) {
      const ThreadCount count(threads);
      const auto attend = [graph = with_hubs(300, 40'000)](const Tensors& in) {
        const Tensor shares = tg::edge_softmax(tg::edge_dot(in[0], in[1], graph), graph);
        return Tensors{
            tg::send_ue_recv(in[0], tg::unsqueeze(shares, -1), graph, {tg::Message::Mul}),
            tg::segment_mean(tg::send_uv(in[0], in[1], graph, {tg::Message::Div}), graph.source()),
            tg::send_u_recv(in[1], graph, {tg::Reduce::Amax})};
      };
      Tensors found = attend(operands);
      for (const Tensor& gradient : gradients(attend, operands, {{0, 1}})) {
        found.push_back(gradient);
      }
      if (threads == 1) first = found;
      EXPECT_TRUE(all_identical(found, first)) << row << " at " << threads << " threads";
    }
  }
}

TEST_F(Graphs, ShareAHubsEdgesEvenly) {
  constexpr int64_t kNodes = 2000, kEdges = 60'000, kRanges = 8;
  const auto order =
      tg::EdgeOrder::by_sorting(with_hubs(kNodes, kEdges).destination().to(DType::Int32), kNodes);
  std::vector<std::byte> sums(kNodes);
  const tg::kernels::Stretches stretches(order, sums.data(), 1);
  int64_t all_edges = 0;
  for (int64_t range = 0; range < kRanges; ++range) {
    int64_t edges = 0;
    stretches.for_each(stretches.total_cost() * range / kRanges,
                       stretches.total_cost() * (range + 1) / kRanges,
                       [&](const tg::kernels::Stretch& stretch) {
                         edges += stretch.starts[stretch.slots] - stretch.starts[0];
                       });
    EXPECT_LT(std::abs(edges * kRanges - kEdges), kEdges / 10) << "range " << range;
    all_edges += edges;
  }
  EXPECT_EQ(all_edges, kEdges);
}

}  // namespace
}  // namespace test
