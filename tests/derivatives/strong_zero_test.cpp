#include "tests/derivatives/common.h"

namespace test {
namespace {

class StrongZero : public LeakChecked {};

Tensor guarded_root(const Tensor& x) { return tg::where(x > 0, tg::sqrt(x), 0); }

TEST_F(StrongZero, ClearsTheUnusedBranchOfAWhere) {
  const auto fused = tg::fuse([](const Tensors& in) { return guarded_root(in[0]); });
  for (const DType dtype : {DType::Float16, DType::Float32, DType::Float64}) {
    // A long gradient takes other loops.
    const Tensor x = tg::tile(doubles({-1, 0, 4}), {500}).to(dtype).requires_grad_();
    const Tensor expected = tg::tile(doubles({0, 0, 0.25}), {500}).to(dtype);
    EXPECT_TRUE(std::isnan(tg::grad(tg::sum(guarded_root(x)), x)[0][0].item<double>()));
    EXPECT_TRUE(is_close(tg::grad(tg::sum(fused({x})), x, {.strong_zero = true})[0], expected, 0));
    tg::sum(guarded_root(x)).backward({.strong_zero = true});
    EXPECT_TRUE(is_close(x.grad(), expected, 0));
  }
}

TEST_F(StrongZero, ClearsEachTermOfABroadcastOperand) {
  const Tensor w = leaf({2});
  const Tensor x = doubles({3, NAN, HUGE_VAL, 0});
  const Tensor y = w * x + w / x + tg::pow(x, w) + w * 1;
  EXPECT_TRUE(is_close(tg::grad(y[0], w, {.strong_zero = true})[0],
                       doubles({3 + 1.0 / 3 + 9 * std::log(3) + 1}), 1e-15));
  EXPECT_TRUE(has_values(
      tg::grad(tg::sum(tg::concat({w / 0, w * NAN, w})[2]), w, {.strong_zero = true})[0], {1}));
}

TEST_F(StrongZero, ClearsAnUnusedSoftmaxRow) {
  const Tensor x = leaf({0, std::log(3), 0, 0}, {2, 2});
  const Tensor scores = x + doubles({0, -HUGE_VAL}, {2, 1});
  const Tensor values = leaf({1, 5});
  const Tensors found =
      tg::grad(tg::matmul(tg::softmax(scores, 1), values)[0], {x, values}, {.strong_zero = true});
  EXPECT_TRUE(is_close(found[0], doubles({-0.75, 0.75, 0, 0}, {2, 2}), 1e-15));
  EXPECT_TRUE(is_close(found[1], doubles({0.25, 0.75}), 1e-15));
}

TEST_F(StrongZero, ClearsAMaskedOutSample) {
  namespace nn = tg::nn;
  nn::Sequential net(nn::Conv2d(1, 2, 2), nn::BatchNorm(2), nn::GELU(), nn::Flatten(),
                     nn::Linear(8, 4), nn::LayerNorm(Shape{4}));
  nn::GRU gru(2, 4, {.batch_first = true});
  nn::MultiheadAttention attention(4, 2, {.batch_first = true});
  Tensors parameters;
  for (nn::Module* module : std::initializer_list<nn::Module*>{&net, &gru, &attention}) {
    module->to(DType::Float64);
    module->eval();
    for (const Tensor& x : module->parameters()) parameters.push_back(x);
  }
  const auto losses_of = [&](const Tensor& images) {
    const Tensor features = attention(gru(tg::reshape(net(images), {-1, 2, 2})).output);
    return tg::cross_entropy(tg::mean(features, 1), tg::zeros({images.size(0)}, DType::Int64),
                             {.reduction = tg::Reduction::None});
  };
  const Tensor images = normal({3, 1, 3, 3});
  const Tensor counts = tg::tensor({true, false, true});
  const Tensors expected = tg::grad(tg::sum(losses_of(images[counts])), parameters);
  for (const double bad : {double{NAN}, HUGE_VAL}) {
    images.at({1, 0, 1, 1}) = bad;
    for (const bool create_graph : {false, true}) {
      for (const Tensor& loss : {tg::sum(tg::where(counts, losses_of(images), 0)),
                                 tg::sum(losses_of(images) * counts)}) {
        const Tensors found =
            tg::grad(loss, parameters, {.create_graph = create_graph, .strong_zero = true});
        for (size_t k = 0; k < found.size(); ++k)
          EXPECT_TRUE(is_close(found[k], expected[k], 1e-11)) << k;
      }
    }
  }
}

TEST_F(StrongZero, GoesTermByTermInAProduct) {
  const Tensor a = leaf(std::vector(8, 1.0), {4, 2});
  const Tensor b = doubles({HUGE_VAL, 2, -HUGE_VAL, 5, NAN, 7}, {2, 3});
  const Tensor seeds = doubles({0, 3, 0, /**/ -1, 0, 0, /**/ 1, 0, 1, /**/ 1, 0, -1}, {4, 3});
  EXPECT_TRUE(
      has_values(tg::grad(tg::matmul(a, b), a, {.grad_outputs = {seeds}, .strong_zero = true})[0],
                 {6, NAN, -HUGE_VAL, -5, NAN, 12, HUGE_VAL, -2}));
}

TEST_F(StrongZero, LeavesOtherNansAndHigherDerivativesAlone) {
  const Tensor x = leaf({-1, 4});
  EXPECT_TRUE(has_values(tg::grad(tg::sum(tg::sqrt(x)), x, {.strong_zero = true})[0], {NAN, 0.25}));

  // At 2 the gradient that enters the product is zero, but its derivative is not.
  const Tensor at = leaf({-1, 2});
  const Tensor loss = tg::sum(tg::square(tg::where(at > 0, tg::log(at) * at, 0) - 2 * std::log(2)));
  const Tensor slopes = tg::grad(loss, at, {.create_graph = true, .strong_zero = true})[0];
  EXPECT_TRUE(has_values(slopes, {0, 0}));
  EXPECT_TRUE(is_close(tg::grad(tg::sum(slopes), at, {.strong_zero = true})[0],
                       doubles({0, 2 * std::pow(1 + std::log(2), 2)}), 1e-15));
}

TEST_F(StrongZero, FollowsARecordedCustomBackward) {
  const tg::CustomOp root(
      "root",
      [](tg::CustomContext& context, const Tensors& in) {
        return context.save_for_backward(in), Tensors{tg::sqrt(in[0])};
      },
      [](tg::CustomContext& context, const Tensors& g) {
        return Tensors{g[0] *= 0.5 * tg::rsqrt(context.saved_tensors()[0])};
      });
  const Tensor x = leaf({-1, 0, 4});
  const Tensor slopes = tg::grad(tg::sum(tg::where(x > 0, root({x})[0], 0)), x,
                                 {.create_graph = true, .strong_zero = true})[0];
  EXPECT_TRUE(has_values(slopes, {0, 0, 0.25}));
  EXPECT_TRUE(
      has_values(tg::grad(tg::sum(slopes), x, {.strong_zero = true})[0], {0, 0, -1.0 / 32}));
  for (const JacobianMode mode : kModes) {
    EXPECT_TRUE(has_values(tg::jacobian([&](const Tensor& at) { return root({at})[0]; },
                                        x[Slice(1, 3)], {.mode = mode}),
                           {HUGE_VAL, 0, 0, 0.25}));
  }
}

TEST_F(StrongZero, ClearsAnUnrecordedBackwardOnlyIfNoGradientReachesIt) {
  for (const size_t outputs : {1, 2}) {
    const tg::CustomOp op(
        "op",
        [=](tg::CustomContext& context, const Tensors& in) {
          return context.save_for_backward(in), Tensors(outputs, in[0]);
        },
        [](tg::CustomContext&, const Tensors& g) { return Tensors{g[0].detach() * NAN}; });
    const Tensor x = leaf({1});
    EXPECT_TRUE(has_values(tg::grad(op({x})[0], x, {.strong_zero = true})[0], {NAN}));
    EXPECT_TRUE(has_values(tg::grad(op({x})[0] * 0, x, {.strong_zero = true})[0], {0}));
  }
}

TEST_F(StrongZero, IsWhatTheAnomalyGuardSuggests) {
  const Tensor x = leaf({0, 4});
  const tg::DetectAnomalyGuard guard;
  const Tensor loss = tg::sum(guarded_root(x));
  EXPECT_TRUE(throws<AutogradError>([&] { loss.backward(); }, {"sqrt: ", "strong_zero"}));
  loss.backward({.strong_zero = true});
  EXPECT_TRUE(has_values(x.grad(), {0, 0.25}));
}

}  // namespace
}  // namespace test
