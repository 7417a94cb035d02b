#include <tapegrad/tapegrad.h>

#include <functional>

#include "tests/growth/instructions.h"
#include "tests/support/array.h"
#include "tests/support/expect.h"

namespace test {
namespace {

/// Counts every byte that is allocated, however briefly, on a graph with far more edges than nodes.
class BytesForEachEdge : public testing::TestWithParam<DType> {
 protected:
  static constexpr int64_t kNodes = 16;
  static constexpr int64_t kEdges = 4000;
  static constexpr int64_t kWidth = 256;

  Tensor rows(int64_t count) const {
    // Transposed, since a contiguous copy would be as bad as any other.
    return tg::swapaxes(tg::ones({kWidth, count}, GetParam()), 0, 1).detach().requires_grad_();
  }

  /// Forward and backward may allocate the result, the gradients and a little more.
  static void expect_only_results(const std::vector<Tensor>& inputs,
                                  const std::function<Tensor()>& op) {
    const ThreadCount one(1);
    const int64_t before = tg::memory_stats().total_bytes;
    const Tensor out = op();
    std::vector<Tensor> results =
        tg::grad({out}, inputs, {{tg::broadcast_to(tg::ones({}, out.dtype()), out.shape())}});
    int64_t bytes = tg::memory_stats().total_bytes - before;
    results.push_back(out);
    for (const Tensor& x : results) bytes -= x.numel() * tg::element_size(x.dtype());
    EXPECT_LT(bytes, kEdges * kWidth * tg::element_size(out.dtype()) / 4);
  }

  const Tensor source = tg::arange(kEdges) * 7 % kNodes;
  const Tensor destination = tg::arange(kEdges) % 13;
  const tg::Graph graph{source, destination, kNodes};
  const Tensor x = rows(kNodes), y = rows(kNodes), e = rows(kEdges);
  const Tensor weights = tg::ones({kEdges}, GetParam()).requires_grad_();
};

TEST_P(BytesForEachEdge, AreOnlyThoseOfResultsAndGradients) {
  using enum tg::Reduce;
  const bool is_real = !tg::is_complex(GetParam());
  for (const tg::Reduce reduce : {Add, Mean, is_real ? Amax : Add}) {
    SCOPED_TRACE(static_cast<int>(reduce));
    expect_only_results({x}, [&] { return tg::send_u_recv(x, graph, {reduce}); });
    expect_only_results({x}, [&] {
      return tg::embedding_bag(tg::reshape(source, {10, -1}), x,
                               {.reduce = reduce, .padding_idx = 3});
    });
    for (const auto message :
         {tg::Message::Add, tg::Message::Sub, tg::Message::Mul, tg::Message::Div}) {
      SCOPED_TRACE(static_cast<int>(message));
      expect_only_results({x, e}, [&] { return tg::send_ue_recv(x, e, graph, {message, reduce}); });
      expect_only_results({x, weights}, [&] {
        return tg::send_ue_recv(x, weights, graph, {message, reduce});
      });
      if (reduce == Mean) {
        expect_only_results({x, y}, [&] { return tg::send_uv(x, y, graph, {message}); });
      }
    }
  }
  expect_only_results({x, y}, [&] { return tg::edge_dot(x, y, graph); });
  expect_only_results({e}, [&] { return tg::segment_mean(e, destination); });
  if (!is_real) return;
  expect_only_results({e}, [&] { return tg::segment_min(e, destination); });
  for (const Tensor& scores : {e, e * 100}) {
    expect_only_results({scores}, [&] { return tg::segment_softmax(scores, destination); });
  }
}

INSTANTIATE_TEST_SUITE_P(, BytesForEachEdge,
                         testing::Values(DType::Float32, DType::BFloat16, DType::Complex64));

TEST(BytesOfAStepOnBags, DoNotDependOnTheTable) {
  const auto bytes_for = [](int64_t rows) {
    tg::nn::EmbeddingBag layer(rows, 4);
    tg::optim::SGD optimizer(layer.parameters(), {.lr = 0.1});
    const int64_t before = tg::memory_stats().total_bytes;
    tg::sum(layer(tg::reshape(tg::arange(60) * 7, {6, 10}))).backward();
    optimizer.step();
    return tg::memory_stats().total_bytes - before;
  };
  EXPECT_EQ(bytes_for(1000), bytes_for(100'000));
}

TEST_F(Instructions, GraphAttentionIsLinearInTheEdges) {
  const auto attend = [](int64_t edges) {
    const int64_t nodes = edges / 10 + 1;
    const Tensor ids = tg::arange(edges) * 7919 % nodes;
    const tg::Graph graph(ids, tg::where(tg::arange(edges) % 3 == 0, 0, ids * 31 % nodes), nodes);
    const Tensor x = tg::ones({nodes, 16}).requires_grad_();
    const Tensor shares = tg::edge_softmax(tg::edge_dot(x, x, graph), graph);
    tg::sum(tg::send_ue_recv(x, shares, graph, {tg::Message::Mul})).backward();
  };
  EXPECT_TRUE(grows_linearly(attend, 5000));
}

}  // namespace
}  // namespace test
