// Attention and the recurrent layers against plain loops over one sequence at a time.

#include <tapegrad/tapegrad.h>

#include <cmath>

#include "tests/support/array.h"
#include "tests/support/expect.h"
#include "tests/support/leaks.h"

namespace test {
namespace {

namespace nn = tg::nn;
using tg::Slice;
using Tensors = std::vector<Tensor>;
using Vector = std::vector<double>;
using Sequence = std::vector<Vector>;

class Sequences : public LeakChecked {
  void SetUp() override { tg::manual_seed(1); }
};

Sequence rows_of(const Tensor& matrix) {
  Sequence rows;
  for (const Tensor& row : tg::unbind(matrix)) rows.push_back(row.to_vector<double>());
  return rows;
}

testing::AssertionResult has_rows(const Tensor& matrix, const Sequence& rows) {
  Vector all;
  for (const Vector& row : rows) all.insert(all.end(), row.begin(), row.end());
  return is_close(matrix, tg::from_vector(all, {rows.size(), -1}).to(DType::Float32), 1e-5);
}

Vector affine(const Tensor& weight, const Tensor& bias, const Vector& x) {
  Vector y = bias.defined() ? bias.to_vector<double>() : Vector(weight.size(0));
  const Sequence rows = rows_of(weight);
  for (size_t i = 0; i < y.size(); ++i) {
    for (size_t k = 0; k < x.size(); ++k) y[i] += rows[i][k] * x[k];
  }
  return y;
}

constexpr int kWidth = 6;
constexpr int kHeads = 2;

/// `added(head, i, j)` goes to the score of query i and key j.
Sequence attend(const nn::MultiheadAttention& layer, const Tensors& query_key_value,
                const std::function<double(int, int, int)>& added) {
  Sequence projected[3];
  for (int part = 0; part < 3; ++part) {
    for (const Vector& row : rows_of(query_key_value[part])) {
      const Vector all = affine(layer.in_proj_weight, layer.in_proj_bias, row);
      projected[part].emplace_back(all.begin() + part * kWidth, all.begin() + (part + 1) * kWidth);
    }
  }
  constexpr int kEach = kWidth / kHeads;
  Sequence out;
  for (int i = 0; i < std::ssize(projected[0]); ++i) {
    Vector mixed(kWidth);
    Vector totals(kHeads);
    for (int head = 0; head < kHeads; ++head) {
      for (int j = 0; j < std::ssize(projected[1]); ++j) {
        double score = added(head, i, j);
        for (int e = head * kEach; e < (head + 1) * kEach; ++e) {
          score += projected[0][i][e] * projected[1][j][e] / std::sqrt(kEach);
        }
        totals[head] += std::exp(score);
        for (int e = head * kEach; e < (head + 1) * kEach; ++e) {
          mixed[e] += std::exp(score) * projected[2][j][e];
        }
      }
    }
    for (int e = 0; e < kWidth; ++e) mixed[e] /= totals[e / kEach];
    out.push_back(affine(layer.out_proj.weight, layer.out_proj.bias, mixed));
  }
  return out;
}

TEST_F(Sequences, CausalSelfAttention) {
  nn::MultiheadAttention layer(kWidth, kHeads, {.batch_first = true, .is_causal = true});
  nn::init::normal_(layer.in_proj_bias);
  nn::init::normal_(layer.out_proj.bias);
  const Tensor x = tg::randn({2, 4, kWidth});
  for (int n = 0; n < 2; ++n) {
    const Sequence expected =
        attend(layer, {x[n], x[n], x[n]}, [](int, int i, int j) { return j > i ? -HUGE_VAL : 0; });
    EXPECT_TRUE(has_rows(layer(x)[n], expected));
    EXPECT_TRUE(has_rows(layer(x[n]), expected));
  }
  const tg::GradcheckReport report = tg::gradcheck(layer, x);
  EXPECT_TRUE(report) << report;
}

TEST_F(Sequences, CrossAttentionWithMasks) {
  for (const bool has_bias : {true, false}) {
    nn::MultiheadAttention layer(kWidth, kHeads, {.bias = has_bias});
    if (has_bias) nn::init::normal_(layer.in_proj_bias);
    const Tensors in = {tg::randn({3, 2, kWidth}), tg::randn({4, 2, kWidth}),
                        tg::randn({4, 2, kWidth})};
    const nn::AttentionMasks masks = {
        .attn_mask = tg::randn({2 * kHeads, 3, 4}),
        .key_padding_mask = tg::tensor({{false, false, true, true}, {true, false, false, false}})};
    const auto run = [&](const Tensors& x) { return layer(x[0], x[1], x[2], masks); };
    for (int n = 0; n < 2; ++n) {
      const auto added = [&](int head, int i, int j) {
        if (Array(masks.key_padding_mask).integer({n, j}) != 0) return -HUGE_VAL;
        return Array(masks.attn_mask).real({n * kHeads + head, i, j});
      };
      const Tensors one = {in[0][{Slice(), n}], in[1][{Slice(), n}], in[2][{Slice(), n}]};
      EXPECT_TRUE(has_rows(run(in)[{Slice(), n}], attend(layer, one, added)));
    }
    const tg::GradcheckReport report = tg::gradcheck(layer, run, in);
    EXPECT_TRUE(report) << report;
    EXPECT_TRUE(throws<tg::ShapeError>([&] { layer(in[0], in[1], in[0]); }, {"[3, 2, 6]"}));
    EXPECT_TRUE(throws<tg::ShapeError>([&] { layer(in[0], in[0], in[0], masks); }, {"attn_mask"}));
  }
}

constexpr int kHidden = 3;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// Moves one cell's state on, given the gates' shares from the input and from the hidden state.
using Step = void (*)(const Vector& x, const Vector& r, Vector& h, Vector& c);

void gru_step(const Vector& x, const Vector& r, Vector& h, Vector& /*c*/) {
  for (int i = 0; i < kHidden; ++i) {
    const double reset = sigmoid(x[i] + r[i]);
    const double z = sigmoid(x[kHidden + i] + r[kHidden + i]);
    h[i] = (1 - z) * std::tanh(x[2 * kHidden + i] + reset * r[2 * kHidden + i]) + z * h[i];
  }
}

void lstm_step(const Vector& x, const Vector& r, Vector& h, Vector& c) {
  for (int i = 0; i < kHidden; ++i) {
    const auto gate = [&](int number) { return x[number * kHidden + i] + r[number * kHidden + i]; };
    c[i] = sigmoid(gate(1)) * c[i] + sigmoid(gate(0)) * std::tanh(gate(2));
    h[i] = sigmoid(gate(3)) * std::tanh(c[i]);
  }
}

/// Returns the output, and moves the states `h` and `c`, which have a row for each cell.
Sequence recur(const nn::Module& module, const nn::RecurrentOptions& options, Step step, Sequence x,
               Sequence& h, Sequence& c) {
  tg::TensorMap state = module.state_dict();
  size_t cell = 0;
  for (int layer = 0; layer < options.num_layers; ++layer) {
    Sequence out(x.size());
    for (int reverse = 0; reverse <= (options.bidirectional ? 1 : 0); ++reverse, ++cell) {
      const std::string tag = "_l" + std::to_string(layer) + (reverse == 1 ? "_reverse" : "");
      for (size_t i = 0; i < x.size(); ++i) {
        const size_t t = reverse == 1 ? x.size() - 1 - i : i;
        step(affine(state["weight_ih" + tag], state["bias_ih" + tag], x[t]),
             affine(state["weight_hh" + tag], state["bias_hh" + tag], h[cell]), h[cell], c[cell]);
        out[t].insert(out[t].end(), h[cell].begin(), h[cell].end());
      }
    }
    x = out;
  }
  return x;
}

constexpr nn::RecurrentOptions kRecurrentOptions[] = {
    {}, {.num_layers = 2, .bidirectional = true}, {.bias = false, .batch_first = true}};

/// `run` maps x, h_0 and c_0 to the output, h_n and, if the layer has one, c_n.
void expect_recurrence(nn::Module& layer, const nn::RecurrentOptions& options, Step step,
                       const std::function<Tensors(const Tensors&)>& run) {
  const int64_t cells = options.num_layers * (options.bidirectional ? 2 : 1);
  const int64_t batch_axis = options.batch_first ? 0 : 1;
  const Tensors in = {tg::swapaxes(tg::randn({2, 4, 5}), 0, batch_axis),
                      tg::randn({cells, 2, kHidden}), tg::randn({cells, 2, kHidden})};
  const Tensors out = run(in);
  for (int n = 0; n < 2; ++n) {
    const Tensor x = tg::unbind(in[0], batch_axis)[n];
    Sequence h = rows_of(in[1][{Slice(), n}]);
    Sequence c = rows_of(in[2][{Slice(), n}]);
    const Sequence expected = recur(layer, options, step, rows_of(x), h, c);
    EXPECT_TRUE(has_rows(tg::unbind(out[0], batch_axis)[n], expected));
    EXPECT_TRUE(has_rows(out[1][{Slice(), n}], h));
    if (out.size() == 3) {
      EXPECT_TRUE(has_rows(out[2][{Slice(), n}], c));
    }

    h = c = Sequence(cells, Vector(kHidden));
    EXPECT_TRUE(has_rows(run({x, {}, {}})[0], recur(layer, options, step, rows_of(x), h, c)));
  }
  const tg::GradcheckReport report = tg::gradcheck(layer, run, in, {.fast = cells > 1});
  EXPECT_TRUE(report) << report;
  EXPECT_TRUE(throws<tg::ShapeError>([&] { run({in[0], in[1][0], {}}); }, {"h_0", "[2, 3]"}));
  EXPECT_TRUE(throws<tg::ShapeError>([&] { run({tg::ones({4, 2}), {}, {}}); }, {"[4, 2]"}));
}

TEST_F(Sequences, GRU) {
  for (const nn::RecurrentOptions& options : kRecurrentOptions) {
    nn::GRU layer(5, kHidden, options);
    expect_recurrence(layer, options, gru_step, [&](const Tensors& in) -> Tensors {
      const nn::GRUResult result = layer(in[0], in[1]);
      return {result.output, result.h_n};
    });
  }
}

TEST_F(Sequences, LSTM) {
  for (const nn::RecurrentOptions& options : kRecurrentOptions) {
    nn::LSTM layer(5, kHidden, options);
    expect_recurrence(layer, options, lstm_step, [&](const Tensors& in) -> Tensors {
      const nn::LSTMResult result = layer(in[0], in[1], in[2]);
      return {result.output, result.h_n, result.c_n};
    });
  }
}

/// Every result of a layer in one number, with unequal weights.
Tensor total_of(const Tensors& results) {
  Tensor total = tg::zeros({});
  for (const Tensor& x : results) total = total + tg::sum(tg::sin(1 + x.to(DType::Float64)));
  return total;
}

Tensors results_of(nn::GRU& layer, const Tensor& x, const Tensor& state) {
  const nn::GRUResult result = layer(x, state);
  return {result.output, result.h_n};
}

Tensors results_of(nn::LSTM& layer, const Tensor& x, const Tensor& state) {
  const nn::LSTMResult result = layer(x, state, state);
  return {result.output, result.h_n, result.c_n};
}

template <class Layer>
void expect_all_ways_back_to_agree() {
  for (const int64_t length : {1, 2, 9}) {
    Layer layer(2, 17, {.bidirectional = true});
    const Tensor x = tg::randn({length, 3, 2}), state = tg::randn({2, 3, 17});
    const auto gradients = [&](DType dtype, bool create_graph) {
      layer.to(dtype);
      Tensors leaves = layer.parameters();
      leaves.push_back(state.to(dtype).detach().requires_grad_());
      return tg::grad(total_of(results_of(layer, x.to(dtype), leaves.back())), leaves,
                      {.create_graph = create_graph});
    };
    const Tensors expected = gradients(DType::Float64, true);
    for (const auto& [dtype, tolerance] : {std::pair{DType::Float64, 1e-12},
                                           {DType::Float32, 1e-5},
                                           {DType::Float16, 0.01},
                                           {DType::BFloat16, 0.05}}) {
      const Tensors found = gradients(dtype, false);
      for (size_t i = 0; i < found.size(); ++i) {
        EXPECT_LT(tg::norm(found[i] - expected[i]).item<double>(),
                  tolerance * tg::norm(expected[i]).item<double>())
            << length << " steps of " << dtype << ", gradient " << i;
      }
    }
  }
  Layer layer(2, 2);
  layer.to(DType::Float64);
  const tg::GradcheckReport report =
      tg::gradgradcheck([&](const Tensors& in) { return results_of(layer, in[0], in[1]); },
                        {tg::randn({3, 2}), tg::randn({1, 2})});
  EXPECT_TRUE(report) << report;
}

TEST_F(Sequences, RecurrentGradientsAgreeInEveryDTypeAndWhenRecorded) {
  expect_all_ways_back_to_agree<nn::GRU>();
  expect_all_ways_back_to_agree<nn::LSTM>();
}

/// With 70 hidden units, the rows end within a panel and backward sums in more than one block.
template <class Layer>
void expect_a_batch_to_match_its_sequences(DType dtype, double tolerance) {
  constexpr int64_t kBatch = 13;
  Layer layer(2, 70, {.bidirectional = true});
  layer.to(dtype);
  const Tensor x = tg::randn({8, kBatch, 2}, dtype), state = tg::randn({2, kBatch, 70}, dtype);
  const auto run = [&](const Slice& rows) {
    const Tensors in = {x[{Slice(), rows}].clone().requires_grad_(),
                        state[{Slice(), rows}].clone().requires_grad_()};
    Tensors results = results_of(layer, in[0], in[1]);
    for (const Tensor& gradient : tg::grad(total_of(results), in)) results.push_back(gradient);
    return results;
  };
  const auto whole_batch = [&](int threads) {
    const ThreadCount count(threads);
    return run(Slice());
  };
  const Tensors found = whole_batch(1), shared = whole_batch(3);
  for (size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(is_identical(shared[i], found[i]));
  for (int64_t n = 0; n < kBatch; ++n) {
    const Tensors alone = run(Slice(n, n + 1));
    for (size_t i = 0; i < found.size(); ++i)
      EXPECT_TRUE(is_close(found[i][{Slice(), Slice(n, n + 1)}], alone[i], tolerance));
  }
}

TEST_F(Sequences, ThreadsShareABatchWithoutChangingABit) {
  expect_a_batch_to_match_its_sequences<nn::LSTM>(DType::Float32, 1e-5);
  expect_a_batch_to_match_its_sequences<nn::GRU>(DType::Float64, 1e-12);
}

TEST_F(Sequences, TheOutputAndTheBiasMayBeOverwrittenBeforeBackward) {
  nn::LSTM layer(2, kHidden);
  const Tensor x = tg::randn({4, 2}).requires_grad_();
  const Tensor output = layer(x).output;
  const Tensor expected = tg::grad(tg::sum(output), x, {.retain_graph = true})[0];
  const Tensor total = tg::sum(output);
  output *= 2;
  nn::init::ones_(layer.state_dict().at("bias_hh_l0"));
  for (const bool create_graph : {true, false})
    EXPECT_TRUE(is_close(tg::grad(total, x, {.create_graph = create_graph})[0], expected, 1e-5));
}

TEST_F(Sequences, ALongBFloat16LSTMNeedsLessMemoryThanAFloat32One) {
  const auto peak_bytes = [](DType dtype) {
    nn::LSTM layer(64, 64);
    layer.to(dtype);
    const Tensor x = tg::randn({100, 2, 64}, dtype);
    const int64_t before = tg::memory_stats().live_bytes;
    tg::reset_peak_memory();
    tg::sum(layer(x).output).backward();
    return tg::memory_stats().peak_bytes - before;
  };
  EXPECT_LT(peak_bytes(DType::BFloat16), peak_bytes(DType::Float32));
}

TEST_F(Sequences, DropoutActsBetweenLayersInTrainingOnly) {
  nn::GRU layer(5, kHidden, {.num_layers = 2, .dropout = 1});
  const Tensor x = tg::randn({4, 5});
  EXPECT_TRUE(is_identical(layer(x).output, layer(-x).output));
  EXPECT_FALSE(tg::array_equal(layer(x).h_n[0], layer(-x).h_n[0]));
  layer.eval();
  EXPECT_FALSE(tg::array_equal(layer(x).output, layer(-x).output));
}

}  // namespace
}  // namespace test
