#include "tests/derivatives/common.h"

namespace test {
namespace {

namespace nn = tg::nn;

class PerSample : public LeakChecked {
 protected:
  /// `losses_of` takes the size of the batch.
  static void expect_right(const std::function<Tensor(int64_t)>& losses_of,
                           const Tensors& parameters) {
    for (const int64_t samples : {2, 6}) {
      const Tensor losses = losses_of(samples);
      const Tensors found = tg::per_sample_grad(losses, parameters);
      for (int64_t b = 0; b < samples; ++b) {
        const Tensors expected =
            tg::grad(losses[b], parameters, {.retain_graph = true, .allow_unused = true});
        for (size_t k = 0; k < parameters.size(); ++k) {
          EXPECT_TRUE(is_close(found[k][b],
                               expected[k].defined() ? expected[k] : tg::zeros_like(parameters[k]),
                               1e-11))
              << "parameter " << k << ", sample " << b << " of " << samples;
        }
      }
    }
  }

  /// A pass for each loss would allocate in proportion to the square of the batch.
  static void expect_right_and_linear(const std::function<Tensor(int64_t)>& losses_of,
                                      const Tensors& parameters) {
    expect_right(losses_of, parameters);
    const auto bytes_for = [&](int64_t samples) {
      const Tensor losses = losses_of(samples);
      const int64_t before = tg::memory_stats().total_bytes;
      tg::per_sample_grad(losses, parameters);
      return tg::memory_stats().total_bytes - before;
    };
    EXPECT_LT(bytes_for(512), 10 * bytes_for(64));
  }

  static Tensor labels(const Shape& shape, int64_t classes) {
    tg::Generator generator;
    return tg::randint(0, classes, shape, generator);
  }
  static Tensor summed_rows(const Tensor& x) {
    return tg::sum(tg::reshape(tg::sin(x), {x.size(0), -1}), 1);
  }
};

Tensor parameter(const Shape& shape, uint64_t seed) { return normal(shape, seed).requires_grad_(); }

TEST_F(PerSample, OfAConvolutionalNet) {
  nn::Sequential net(nn::Conv2d(2, 4, 3, {.padding = 1, .groups = 2}), nn::BatchNorm(4), nn::ReLU(),
                     nn::MaxPool2d(2), nn::Flatten(), nn::Linear(16, 3));
  net.to(DType::Float64);
  net.eval();
  const auto losses = [&](int64_t n) {
    return tg::cross_entropy(net(normal({n, 2, 4, 4})), labels({n}, 3),
                             {.reduction = tg::Reduction::None});
  };
  expect_right_and_linear(losses, net.parameters());
  // In training the statistics mix the samples.
  net.train();
  expect_right(losses, net.parameters());
}

TEST_F(PerSample, OfAnAutoencoderOfSignals) {
  nn::Sequential net(nn::Conv1d(2, 4, 2, {.same_padding = true}), nn::AvgPool1d(2),
                     nn::MaxPool1d(2),
                     nn::Upsample({.size = 3, .mode = tg::InterpolateMode::Linear}),
                     nn::ConvTranspose1d(4, 6, 3, {.stride = 2, .groups = 2}));
  net.to(DType::Float64);
  expect_right_and_linear(
      [&](int64_t n) {
        return summed_rows(net(normal({n, 2, 8})));
      },
      net.parameters());
}

TEST_F(PerSample, OfATransformerWithTiedWeights) {
  nn::MultiheadAttention attention(4, 2, {.batch_first = true, .is_causal = true});
  nn::LayerNorm norm(Shape{4});
  attention.to(DType::Float64);
  norm.to(DType::Float64);
  const Tensor table = parameter({7, 4}, 1);
  const Tensor start = parameter({1, 1, 4}, 2);
  const Tensor positions = parameter({9, 4}, 3);
  Tensors parameters = {table, start, positions, norm.weight, norm.bias};
  for (const Tensor& x : attention.parameters()) parameters.push_back(x);
  expect_right_and_linear(
      [&](int64_t n) {
        const Tensor words = tg::embedding(labels({n, 2}, 7), table, {.padding_idx = 0});
        Tensor x =
            tg::concat({tg::broadcast_to(start, {n, 1, 4}), words}, 1) + positions[Slice(0, 3)];
        x += nn::dropout(attention(norm(x.clone())), 0.25);
        const Tensor scores =
            tg::log_softmax(tg::matmul(tg::flatten(x, 0, 1), tg::transpose(table)), 1);
        return tg::mean(tg::reshape(scores[{tg::arange(3 * n), labels({3 * n}, 7)}], {n, 3}), 1);
      },
      parameters);
}

TEST_F(PerSample, OfRecurrencesWithTimeFirst) {
  nn::LSTM lstm(2, 3, {.num_layers = 2, .bidirectional = true});
  lstm.to(DType::Float64);
  expect_right_and_linear(
      [&](int64_t n) {
        return summed_rows(tg::swapaxes(lstm(normal({3, n, 2})).output, 0, 1));
      },
      lstm.parameters());

  const Tensor w = parameter({3, 3}, 1);
  expect_right_and_linear(
      [&](int64_t n) {
        const Tensor h = normal({4, n, 3});
        for (int64_t t = 0; t < 3; ++t) h.at(t + 1) = tg::tanh(tg::matmul(h[t], w));
        return summed_rows(h[3]);
      },
      {w});
}

TEST_F(PerSample, OfSamplesInColumnsAndWeightsMadeFromParameters) {
  const Tensor flat = parameter({15}, 1);
  const Tensor gain = parameter({}, 2);
  const auto fused = tg::fuse([](const Tensors& in) { return tg::tanh(in[0] * in[1]); });
  expect_right_and_linear(
      [&](int64_t n) {
        const Tensor w = tg::reshape(flat[Slice(0, 12)], {3, 4});
        const Tensor hidden = fused({tg::matmul(w / tg::norm(w), normal({4, n})), gain});
        return tg::matmul(flat[Slice(12, 15)], hidden) + tg::sum(tg::square(flat));
      },
      {flat, gain, parameter({2}, 3), flat});
}

TEST_F(PerSample, BoundsItsMemoryInLoopsAndWhereSamplesMixLate) {
  const Tensor table = parameter({2000, 4}, 1);
  Tensor h = tg::zeros({8, 4}, DType::Float64);
  for (int64_t t = 0; t < 50; ++t) h = tg::tanh(h + tg::embedding(labels({8}, 2000 - t), table));
  const int64_t allocated = tg::memory_stats().total_bytes;
  tg::per_sample_grad(summed_rows(h), table);
  EXPECT_LT(tg::memory_stats().total_bytes - allocated, 4 * 8 * table.numel() * 8);

  const Tensor w = parameter({3, 3}, 1);
  const Tensor means = summed_rows(tg::linear(normal({100, 1000, 3}), w));
  const Tensor losses = tg::square(means - tg::mean(means));
  tg::reset_peak_memory();
  const int64_t live = tg::memory_stats().live_bytes;
  const Tensor found = tg::per_sample_grad(losses, w)[0];
  EXPECT_LT(tg::memory_stats().peak_bytes - live, 20'000'000);
  EXPECT_TRUE(is_close(found[77], tg::grad(losses[77], w)[0], 1e-9));
}

TEST_F(PerSample, CountsNestedViewsOnce) {
  const Tensor w = parameter({1, 4}, 1);
  expect_right_and_linear(
      [&](int64_t n) {
        const Tensor rows = tg::broadcast_to(w, {n, 4});
        rows.retain_grad();
        return summed_rows(rows * normal({n, 4})) * rows[{Slice(), 1}];
      },
      {w});
}

TEST_F(PerSample, OfRecomputedLayers) {
  const Tensor w = parameter({3, 3}, 1);
  int calls = 0;
  const auto layers = [&](const Tensors& in) {
    return ++calls, tg::tanh(tg::linear(tg::tanh(tg::linear(in[0], w)), w));
  };
  const auto losses = [&](int64_t n) {
    return summed_rows(tg::recompute(layers, normal({n, 3}))[0]);
  };
  expect_right_and_linear(losses, {w});
  calls = 0;
  tg::per_sample_grad(losses(8), w);
  EXPECT_EQ(calls, 3);
}

TEST_F(PerSample, WhereSamplesMix) {
  const Tensor w = parameter({3, 3}, 1);
  const auto with = [&](const tg::TensorFunction& mix) {
    expect_right([&](int64_t n) { return summed_rows(mix(tg::linear(normal({n, 3}), w))); }, {w});
  };
  with([](const Tensor& h) { return h - tg::mean(h, 0); });
  with([](const Tensor& h) { return tg::matmul(h, tg::transpose(h)); });
  with([](const Tensor& h) { return h * tg::flip(h, 0); });
  with([](const Tensor& h) { return h[labels({h.size(0)}, h.size(0))]; });
  with([](const Tensor& h) { return tg::reshape(tg::transpose(h), h.shape()) * h; });
  with([](const Tensor& h) { return tg::cumsum(tg::roll(h, 1, 0), 0); });
  with([](const Tensor& h) { return tg::softmax(h, 0); });
  with([](const Tensor& h) { return h.at(0) = h[1] * 2, h; });
  with([](const Tensor& h) {
    return h.register_hook([](const Tensor& g) { return g / tg::norm(g); }), h * 2;
  });

  // So large a batch takes a pass for each loss, rather than a gradient of the batch for each.
  const Tensor h = tg::linear(normal({40, 1000, 3}), w);
  const Tensor losses = summed_rows(h - tg::mean(h, 0));
  const Tensor found = tg::per_sample_grad(losses, w)[0];
  EXPECT_TRUE(is_close(found[33], tg::grad(losses[33], w)[0], 1e-11));
}

TEST_F(PerSample, OfViewsAndResultsAsParameters) {
  const Tensor flat = parameter({8}, 1);
  const Tensor view = flat[Slice(2, 8)];
  const Tensor scaled = flat[Slice(0, 2)] * 2;
  const auto losses = [&](int64_t n) {
    return summed_rows(tg::linear(normal({n, 3}), tg::reshape(view, {2, 3}), scaled));
  };
  expect_right(losses, {view, flat});
  expect_right_and_linear(losses, {scaled, flat});
}

TEST_F(PerSample, KeepsANanToItsSampleAndChangesNothing) {
  const Tensor w = leaf({1, 2});
  const Tensor losses = tg::square(tg::matmul(doubles({1, 1, NAN, 0, 0, 3}, {3, 2}), w));
  const Tensor found = tg::per_sample_grad(losses, w)[0];
  EXPECT_TRUE(has_values(found[tg::tensor({0, 2})], {6, 6, 0, 36}));
  EXPECT_TRUE(std::isnan(found[1][0].item<double>()));
  EXPECT_FALSE(w.has_grad() || found.requires_grad());
  EXPECT_NO_THROW(tg::sum(losses).backward());
}

TEST_F(PerSample, RefusesBadArguments) {
  const Tensor w = leaf({1, 2});
  EXPECT_TRUE(throws<tg::ShapeError>([&] { tg::per_sample_grad(tg::sum(w), w); },
                                     {"per_sample_grad: ", "unreduced"}));
  EXPECT_TRUE(throws<AutogradError>([&] { tg::per_sample_grad(w.detach(), w); },
                                    {"losses is not tracked"}));
  EXPECT_TRUE(throws<AutogradError>(
      [&] {
        tg::per_sample_grad(w, {w, w.detach()});
      },
      {"parameter 1"}));
  EXPECT_TRUE(
      throws<tg::DTypeError>([&] { tg::per_sample_grad(w.to(DType::Complex128), w); }, {"real"}));
  EXPECT_EQ(tg::per_sample_grad(w[Slice(0, 0)], w)[0].shape(), (Shape{0, 2}));
  EXPECT_TRUE(has_values(tg::per_sample_grad(w, w)[0], {1, 0, 0, 1}));
}

}  // namespace
}  // namespace test
