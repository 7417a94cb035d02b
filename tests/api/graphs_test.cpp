#include "tests/api/released.h"

namespace test {
namespace {

class ReleasedGraphs : public testing::Test {
 protected:
  const Tensor x = tg::tensor({{0.5, 0.25}, {0.25, 0.75}});
  const Tensor g = tg::ones({2, 2});
  const Tensor ids = tg::tensor({1, 0});
  const tg::Graph graph{ids, ids, 2};
};

TEST_F(ReleasedGraphs, Graph) {
  tg::Graph other = graph;
  other = tg::Graph(graph.source(), graph.destination(), 3, 4);
  EXPECT_EQ((tg::Shape{other.num_edges(), other.num_sources(), other.num_destinations()}),
            (tg::Shape{2, 3, 4}));
}

TEST_F(ReleasedGraphs, Messages) {
  const tg::SendURecvOptions mean{.reduce = tg::Reduce::Mean};
  expect_all_shaped({2, 2},
                    {tg::send_u_recv(x, graph, mean), tg::send_u_recv_grad(x, graph, g, mean),
                     tg::edge_softmax(x, graph), tg::edge_softmax_grad(x, graph, g),
                     tg::edge_dot_grad(x, x, graph, tg::edge_dot(x, x, graph)).x_grad});
  using enum tg::Message;
  for (const tg::Message message : {Add, Sub, Mul, Div}) {
    const tg::SendUeRecvOptions largest{.message = message, .reduce = tg::Reduce::Amax};
    const tg::SendUvOptions how{.message = message};
    const tg::SendGrads sent = tg::send_ue_recv_grad(x, x, graph, g, largest);
    const tg::EdgeGrads paired = tg::send_uv_grad(x, x, graph, g, how);
    expect_all_shaped(
        {2, 2}, {tg::send_ue_recv(x, x, graph, largest), tg::send_uv(x, x, graph, how), sent.x_grad,
                 sent.e_grad, paired.x_grad, paired.y_grad});
  }
}

TEST_F(ReleasedGraphs, Segments) {
  expect_all_shaped(
      {2, 2},
      {tg::segment_sum(x, ids), tg::segment_sum(x, ids, 2), tg::segment_mean(x, ids, 2),
       tg::segment_max(x, ids, 2), tg::segment_min(x, ids, 2), tg::segment_softmax(x, ids, 2),
       tg::segment_sum_grad(x, ids, g), tg::segment_sum_grad(x, ids, g, 2),
       tg::segment_mean_grad(x, ids, g, 2), tg::segment_max_grad(x, ids, g, 2),
       tg::segment_min_grad(x, ids, g, 2), tg::segment_softmax_grad(x, ids, g, 2)});
}

TEST_F(ReleasedGraphs, Bags) {
  const Tensor offsets = tg::tensor({0, 1});
  const tg::EmbeddingBagOptions weighted{
      .reduce = tg::Reduce::Add, .offsets = offsets, .weights = x[0], .padding_idx = 0};
  const tg::BagGrads grads = tg::embedding_bag_grad(ids, x, g, weighted);
  EXPECT_EQ(grads.weights_grad.shape(), ids.shape());
  tg::nn::EmbeddingBag layer(
      2, 2, tg::nn::EmbeddingBagOptions{.reduce = tg::Reduce::Add, .padding_idx = 0});
  expect_all_shaped({2, 2}, {tg::embedding_bag(ids, x, weighted), grads.table_grad, layer.weight,
                             layer(tg::unsqueeze(ids, 1)), layer(ids, offsets),
                             layer.forward(ids, offsets, x[0])});
}

}  // namespace
}  // namespace test
