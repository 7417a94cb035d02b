#include <tapegrad/tapegrad.h>

#include <memory>
#include <stdexcept>
#include <thread>

#include "autograd/src/recompute/recomputed_values.h"
#include "autograd/src/tape/history.h"
#include "autograd/src/tape/tape_walk.h"
#include "tensor/src/memory/allocator.h"
#include "tests/autograd/common.h"
#include "tests/support/peak_memory.h"

namespace test {
namespace {

using Segmented = tg::TensorListFunction;
/// `recompute`, or a plain call.
using Caller = Tensors (*)(Segmented, const tg::TensorList&);

// NOLINTNEXTLINE(performance-unnecessary-value-param): it has the type of `recompute`.
Tensors call_plainly(Segmented f, const tg::TensorList& inputs) {
  return f(inputs.tensors()).tensors();
}

Tensor random_leaf(const Shape& shape, DType dtype = DType::Float32) {
  return tg::randn(shape, dtype).requires_grad_();
}

Tensors grads_of(const Tensors& leaves) {
  Tensors grads;
  for (const Tensor& x : leaves) grads.push_back(x.grad());
  return grads;
}

class Recompute : public LeakChecked {
 protected:
  /// What `program` returns, and the generator after it, are the same as with plain calls.
  static void expect_as_plain(const std::function<Tensors(Caller)>& program) {
    tg::manual_seed(7);
    const Tensors expected = program(call_plainly);
    const tg::GeneratorState state = tg::default_generator().state();
    tg::manual_seed(7);
    const Tensors found = program(tg::recompute);
    EXPECT_EQ(tg::default_generator().state(), state);
    ASSERT_EQ(found.size(), expected.size());
    for (size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(is_identical(found[i], expected[i])) << i;
  }

  /// The same for the gradients of three calls in a row of f(x, w), on [4, 4] tensors.
  static void expect_chain_as_plain(const std::function<Tensor(const Tensor&, const Tensor&)>& f,
                                    DType dtype = DType::Float32) {
    expect_as_plain([&](Caller call) {
      const Tensor x = random_leaf({4, 4}, dtype);
      const Tensor w = random_leaf({4, 4}, dtype);
      Tensor y = x;
      for (int i = 0; i < 3; ++i) y = call([&](const Tensors& in) { return f(in[0], w); }, y)[0];
      tg::sum(y * y).backward();
      return Tensors{y, x.grad(), w.grad()};
    });
  }

  static Tensor layer(const Tensor& x, const Tensor& w) { return tg::tanh(tg::matmul(x, w)); }

  static testing::AssertionResult backward_fails(const Tensor& y,
                                                 std::initializer_list<std::string> parts) {
    return throws<AutogradError>([&] { tg::sum(y).backward(); }, parts);
  }
};

TEST_F(Recompute, RunsOnceMoreInEachPass) {
  const Tensor x = leaf({1, 2});
  int runs = 0;
  const Segmented f = [&](const Tensors& in) { return ++runs, in[0] * in[0] * in[0]; };
  const Tensor loss = tg::sum(tg::recompute(f, x)[0]);
  loss.backward({.retain_graph = true});
  EXPECT_EQ(runs, 2);
  loss.backward({.free_early = true});
  EXPECT_EQ(runs, 3);
  EXPECT_TRUE(has_values(x.grad(), {6, 24}));
  EXPECT_TRUE(backward_fails(loss, {"retain_graph"}));
}

TEST_F(Recompute, IsACallUnderNoGrad) {
  const Tensor x = leaf({1, 2});
  const tg::NoGradGuard no_grad;
  const Tensor y = tg::recompute([](const Tensors& in) { return tg::add_(in[0], 1) * 2; }, x)[0];
  EXPECT_FALSE(y.requires_grad());
  EXPECT_TRUE(has_values(x, {2, 3}));
}

TEST_F(Recompute, CapturedTensorsGetGradientsWithoutATrackedInput) {
  expect_as_plain([](Caller call) {
    const Tensor w = random_leaf({4, 4});
    const Tensor scaled = w * 2;
    const Tensor y = call([=](const Tensors& in) { return layer(in[0], w); }, tg::randn({4}))[0];
    const Tensor z = call([=](const Tensors&) { return layer(w[0], scaled); }, Tensors())[0];
    tg::sum(y * z).backward();
    return Tensors{w.grad()};
  });
}

TEST_F(Recompute, TakesViewsAndWritesToItsOwnValues) {
  const auto f = [](const Tensor& x, const Tensor& w) {
    const Tensor h = tg::empty({5, 4}, x.dtype());
    h.at(0) = tg::transpose(x)[1];
    for (int t = 0; t < 3; ++t) h.at(t + 1) = layer(h[t], w) + x[t];
    Tensor y = h[Slice(0, 4)] * 2;
    y *= w;
    return tg::transpose(tg::relu_(y) + x[tg::tensor({3, 0, 0, 1})]);
  };
  for (const DType dtype : {DType::Float32, DType::Float64, DType::BFloat16}) {
    expect_chain_as_plain(f, dtype);
  }
}

TEST_F(Recompute, TakesFusedFunctionsCustomOpsAndGraphs) {
  const tg::FusedFunction gate =
      tg::fuse([](const Tensors& in) { return tg::sigmoid(in[0]) * in[1]; });
  const tg::CustomOp both(
      "both",
      [](tg::CustomContext& context, const Tensors& in) -> Tensors {
        const Tensor grown = tg::exp(in[0]);
        context.save_for_backward({in[0], grown});
        return {in[0] * in[0], grown};
      },
      [](tg::CustomContext& context, const Tensors& g) -> Tensors {
        return {2 * context.saved_tensors()[0] * g[0] + context.saved_tensors()[1] * g[1]};
      });
  const tg::Graph graph(tg::tensor({0, 1, 2, 3, 3}), tg::tensor({1, 1, 0, 2, 3}), 4);
  const auto f = [&](const Tensor& x, const Tensor& w) {
    const Tensors parts = both({gate({tg::tanh(x), w})});
    const Tensor shares = tg::edge_softmax(tg::edge_dot(parts[0], parts[1], graph), graph);
    return tg::send_ue_recv(parts[0], shares, graph, {.message = tg::Message::Mul});
  };
  // First, so that the function is traced, and the graph sorted, in only one of the two runs.
  const Tensor w = random_leaf({4, 4});
  tg::sum(tg::recompute([&](const Tensors& in) { return f(in[0], w); }, w)[0]).backward();
  expect_chain_as_plain(f);
}

TEST_F(Recompute, TakesRecurrentLayersAndAttention) {
  expect_as_plain([](Caller call) {
    tg::nn::LSTM lstm(4, 4, {.num_layers = 2, .dropout = 0.5});
    tg::nn::MultiheadAttention attention(4, 2);
    const Tensor x = random_leaf({5, 3, 4});
    const Segmented f = [&](const Tensors& in) {
      return lstm.forward(attention.forward(in[0], in[1], in[2])).output;
    };
    tg::sum(tg::square(call(f, {x, x, x})[0])).backward();
    return Tensors{x.grad(), lstm.parameters()[0].grad(), attention.in_proj_weight.grad()};
  });
}

TEST_F(Recompute, EveryGeneratorReplaysAndIsLeftAlone) {
  expect_as_plain([](Caller call) {
    tg::Generator own(3);
    tg::Generator seeded;
    const Segmented f = [&](const Tensors& in) {
      tg::Generator local(5);
      seeded.manual_seed(9);
      return tg::nn::dropout(in[0], 0.5) * tg::randn({16}, own) * tg::rand({16}, local) *
             tg::rand({16}, seeded);
    };
    const Tensor x = random_leaf({16});
    const Tensor y = call(f, call(f, x))[0];
    seeded.manual_seed(11);
    const Tensor between = tg::rand({2}, own) + tg::rand({2});
    tg::sum(y).backward();
    return Tensors{x.grad(), between, tg::rand({2}, own), tg::rand({2}, seeded)};
  });
}

TEST_F(Recompute, BatchNormMovesOnceACall) {
  expect_as_plain([](Caller call) {
    tg::nn::BatchNorm norm(4);
    const Tensor x = random_leaf({8, 4});
    const Segmented f = [&](const Tensors& in) { return tg::tanh(norm(tg::sin(norm(in[0])))); };
    const Segmented nested = [&](const Tensors& in) { return call(f, tg::exp(in[0])); };
    const Tensor y = norm(call(nested, call(f, call(f, x)))[0]);
    tg::sum(y * x).backward();
    EXPECT_TRUE(has_values(norm.num_batches_tracked, {7}));
    return Tensors{x.grad(), norm.weight.grad(), norm.running_mean, norm.running_var};
  });
}

TEST_F(Recompute, HooksRunOnceAndRetainedGradientsArrive) {
  expect_as_plain([](Caller call) {
    const Tensor x = random_leaf({4});
    const Tensor w = random_leaf({4});
    const Tensor input = x * 3;
    const auto doubled = [](const Tensor& gradient) { return gradient * 2; };
    Tensors kept;
    const Segmented f = [&](const Tensors& in) {
      kept.push_back(tg::sin(in[0] * w));
      kept.back().retain_grad();
      in[0].retain_grad();
      for (const Tensor& hooked : {kept.back(), in[0], w}) hooked.register_hook(doubled);
      return tg::exp(kept.back());
    };
    tg::sum(call(f, input)[0]).backward();
    return grads_of({x, w, input, kept[0]});
  });
}

TEST_F(Recompute, OutputsMayBeUnusedOrInputsOrViews) {
  expect_as_plain([](Caller call) {
    const Tensor x = random_leaf({4, 4});
    const Segmented f = [](const Tensors& in) {
      const Tensor y = tg::exp(tg::sin(in[0]));
      return Tensors{y, in[0], in[0][1], y[2], tg::cos(y), tg::argmax(y), tg::tanh(in[0])};
    };
    const Tensors out = call(f, x * 2);
    tg::sum(out[0] * out[1] + out[2] * out[3]).backward();
    tg::sum(call(f, x)[6]).backward();
    return Tensors{x.grad(), out[5]};
  });
}

TEST_F(Recompute, AnOutputMayBeOverwritten) {
  const Tensor x = leaf({0, 0});
  const Tensor y = tg::recompute([](const Tensors& in) { return tg::exp(in[0]); }, x)[0];
  y *= 3;
  tg::sum(y).backward();
  EXPECT_TRUE(has_values(x.grad(), {3, 3}));
}

TEST_F(Recompute, ARecurrenceMayLiveInOneBuffer) {
  for (const DType dtype : {DType::Float32, DType::BFloat16}) {
    for (const int way : {0, 1, 2}) {
      expect_as_plain([&](Caller call) {
        const Tensor w = random_leaf({4, 4}, dtype);
        const Tensor h = tg::ones({4, 6}, dtype);
        for (int t = 0; t < 5; ++t) {
          // The column is an input, or a part of one, or a part of a captured tensor.
          const Segmented f = [&, t](const Tensors& in) {
            return layer(way == 0 ? in[0] : (way == 1 ? in[0] : h)[{Slice(), t}], w);
          };
          h.at({Slice(), t + 1}) = call(f, way == 0 ? h[{Slice(), t}] : way == 1 ? h : w)[0];
        }
        tg::sum(h).backward();
        return Tensors{w.grad()};
      });
    }
  }
}

TEST_F(Recompute, AWeightMayBeUnfrozenBeforeBackward) {
  expect_as_plain([](Caller call) {
    const Tensor x = random_leaf({4});
    const Tensor w = tg::randn({4, 4});
    const Tensor y = call([&](const Tensors& in) { return layer(in[0], w); }, x)[0];
    w.requires_grad_();
    tg::sum(y).backward();
    EXPECT_FALSE(w.has_grad());
    return Tensors{x.grad()};
  });
}

TEST_F(Recompute, RefusesWritesToTheOutside) {
  const Tensor x = leaf({1, 2});
  const Tensor y = x * 1;
  const Tensor count = doubles({0});
  const auto refuses = [&](const std::function<void(const Tensor&)>& change, const char* part) {
    const Segmented f = [&](const Tensors& in) { return change(in[0]), tg::exp(in[0]); };
    return throws<AutogradError>([&] { tg::recompute(f, y); }, {"recompute", part});
  };
  EXPECT_TRUE(refuses([](const Tensor& input) { input.at(0) = 5; }, "setitem"));
  EXPECT_TRUE(refuses([](const Tensor& input) { tg::relu_(input.detach()); }, "clone()"));
  EXPECT_TRUE(refuses([&](const Tensor&) { count += 1; }, "add_"));
  EXPECT_TRUE(refuses([&](const Tensor&) { tg::declare_write(count); }, "declare_write"));
  EXPECT_TRUE(refuses([](const Tensor& input) { tg::sum(input).backward(); }, "use grad()"));
  EXPECT_TRUE(has_values(y, {1, 2}));
  EXPECT_EQ(y.version() + count.version(), 0);
  EXPECT_FALSE(x.has_grad());
}

TEST_F(Recompute, CatchesALaterWriteToAnythingItRead) {
  for (size_t written = 0; written < 7; ++written) {
    const Tensors read = {random_leaf({4}),
                          random_leaf({4}),
                          tg::randn({4}),
                          tg::tensor({true, false, true, true}),
                          tg::tensor({3, 0, 0, 1}),
                          tg::tensor(2.0),
                          tg::randn({4}, DType::BFloat16)};
    const Segmented f = [&](const Tensors& in) {
      const Tensor y = tg::masked_fill(in[0] + read[1] + read[2] + read[6], read[3], 0);
      return tg::exp(y[read[4]] * read[5].item<double>());
    };
    const Tensor y = tg::recompute(f, read[0])[0];
    tg::fill_(read[written].detach(), 1);
    EXPECT_TRUE(backward_fails(y, {"recompute", "fill_ at", "recompute_test.cpp", "clone()"}))
        << written;
    EXPECT_FALSE(read[1].has_grad());
  }
}

TEST_F(Recompute, CatchesAnOptimizersStep) {
  tg::nn::Linear linear(4, 4);
  tg::optim::SGD optimizer({linear.bias}, {.lr = 0.1});
  const Segmented f = [&](const Tensors& in) { return tg::tanh(linear(in[0])); };
  const Tensor y = tg::recompute(f, tg::randn({4}))[0];
  tg::sum(y).backward({.retain_graph = true});
  optimizer.step();
  EXPECT_TRUE(backward_fails(y, {"recompute", "overwrote", "write after backward"}));
}

TEST_F(Recompute, AnInputMayBeOverwrittenIfPreserved) {
  expect_as_plain([](Caller call) {
    const Tensor w = random_leaf({4, 4});
    const Tensor buffer = tg::ones({200, 4});
    const Tensor state = tg::transpose(buffer[Slice(0, 4)]);
    const Segmented f = [&](const Tensors& in) { return layer(in[0].contiguous(), w); };
    const tg::PreserveSavedGuard preserve;
    for (int t = 0; t < 3; ++t) tg::copy_(state, call(f, state)[0]);
    tg::sum(state).backward();
    return Tensors{w.grad()};
  });
}

TEST_F(Recompute, TheModesOfTheFirstRunHold) {
  const Segmented f = [](const Tensors& in) { return tg::add_(tg::exp(in[0]), 1); };
  const Tensor x = leaf({0});
  Tensor preserved;
  {
    const tg::PreserveSavedGuard preserve;
    preserved = tg::recompute(f, x)[0];
  }
  const Tensor plain = tg::recompute(f, x)[0];
  preserved.backward();
  EXPECT_TRUE(has_values(x.grad(), {1}));
  const tg::PreserveSavedGuard preserve;
  EXPECT_TRUE(backward_fails(plain, {"exp saved", "add_"}));
}

TEST_F(Recompute, ASecondRunThatDiffersThrows) {
  const Tensor x = random_leaf({4, 4});
  const Tensors weights = {random_leaf({4, 4}), random_leaf({4, 4})};
  tg::nn::BatchNorm norm(4);
  const auto fails = [&](const std::function<Tensor(bool)>& f, const char* difference) {
    bool again = false;
    const Tensor y = tg::recompute([&](const Tensors&) { return f(again); }, x)[0];
    again = true;
    return backward_fails(y, {"recompute", difference, "eval()"});
  };
  EXPECT_TRUE(fails([&](bool b) { return b ? tg::sin(x) : tg::cos(x); }, "other ops"));
  EXPECT_TRUE(fails([&](bool b) { return tg::sum(tg::sin(b ? x[0] : x)); }, "shapes"));
  EXPECT_TRUE(fails([&](bool b) { return tg::sin(x * (b ? 2 : 3)); }, "other values"));
  EXPECT_TRUE(fails([&](bool b) { return tg::nn::dropout(x * x, 0.5, !b); }, "1 ops instead of"));
  EXPECT_TRUE(fails([&](bool b) { return tg::nn::dropout(x * x, 0.5, b); }, "more random"));
  EXPECT_TRUE(fails([&](bool b) { return layer(x * 0, weights[b ? 1 : 0]) + 0; }, "operands"));
  EXPECT_TRUE(fails([&](bool b) { return norm.train(!b), norm(x); }, "other values"));
  EXPECT_TRUE(fails([&](bool b) { return norm.train(b), norm(x); }, "other values"));
  EXPECT_TRUE(has_values(norm.num_batches_tracked, {1}));
  EXPECT_FALSE(x.has_grad());
}

TEST_F(Recompute, APassThatThrowsCanRunAgain) {
  const Tensor x = leaf({0});
  bool breaks = false;
  const Segmented first = [&](const Tensors& in) {
    if (breaks) throw std::runtime_error("stop");
    return tg::sin(in[0]);
  };
  const Segmented second = [](const Tensors& in) { return tg::exp(in[0]); };
  const Tensor y = tg::recompute(second, tg::recompute(first, x))[0];
  const int64_t bytes = tg::memory_stats().live_bytes;
  breaks = true;
  EXPECT_THROW(y.backward(), std::runtime_error);
  EXPECT_THROW(tg::recompute(first, x), std::runtime_error);
  EXPECT_EQ(tg::memory_stats().live_bytes, bytes);
  breaks = false;
  y.backward();
  EXPECT_TRUE(has_values(x.grad(), {1}));
}

TEST_F(Recompute, SurvivesEachFailedAllocation) {
  const Tensor w = random_leaf({4, 4});
  const Segmented inner = [&](const Tensors& in) { return layer(in[0], w); };
  const Segmented f = [&](const Tensors& in) { return tg::recompute(inner, layer(in[0], w)); };
  const Tensor expected = tg::grad(tg::sum(layer(layer(w, w), w)), w)[0];
  for (int64_t point = 0;; ++point) {
    Tensor loss;
    const auto run = [&] {
      if (!loss.defined()) loss = tg::sum(tg::recompute(f, w)[0]);
      loss.backward();
    };
    w.zero_grad();
    tg::fail_allocation_after(point);
    const bool threw = throws<tg::OutOfMemoryError>(run);
    ASSERT_EQ(threw, tg::fail_allocation_after(-1) < 0);
    if (threw) run();
    ASSERT_TRUE(is_identical(w.grad(), expected)) << point;
    if (!threw) break;
  }
}

TEST_F(Recompute, HasSecondDerivativesAndNests) {
  const auto f = [](const Tensors& given) {
    const Segmented inner = [w = given[1]](const Tensors& in) { return layer(in[0], w); };
    const Segmented outer = [inner](const Tensors& in) {
      return tg::recompute(inner, tg::sin(tg::recompute(inner, in[0] * in[0])[0]));
    };
    return tg::recompute(outer, given[0]);
  };
  const Tensors point = {tg::randn({2, 3}), tg::randn({3, 3})};
  EXPECT_TRUE(tg::gradcheck(f, point));
  EXPECT_TRUE(tg::gradgradcheck(f, point));
}

TEST_F(Recompute, ItsFunctionMayTakeGradients) {
  expect_as_plain([](Caller call) {
    const Tensor w = random_leaf({4, 4});
    const Segmented energy = [&](const Tensors& in) {
      return tg::sum(tg::nn::dropout(layer(in[0], w), 0.25));
    };
    const Segmented step = [&](const Tensors& in) {
      const Tensor x = in[0].requires_grad_();
      return x - tg::grad(call(energy, x), x, {.create_graph = true})[0];
    };
    tg::sum(tg::square(call(step, call(step, tg::randn({4, 4})))[0])).backward();
    return Tensors{w.grad()};
  });
}

TEST_F(Recompute, PassesRunSideBySide) {
  const Tensor w = random_leaf({4, 4});
  const Segmented f = [&](const Tensors& in) { return tg::nn::dropout(layer(in[0], w), 0.25); };
  const Tensor loss = tg::sum(tg::recompute(f, tg::recompute(f, w))[0]);
  const Tensor expected = tg::grad(loss, w, {.retain_graph = true})[0];
  const auto passes = [&] {
    for (int i = 0; i < 50; ++i) {
      EXPECT_TRUE(is_identical(tg::grad(loss, w, {.retain_graph = true})[0], expected));
    }
  };
  std::thread other(passes);
  passes();
  other.join();
}

TEST_F(Recompute, KeepsItsFunctionUntilTheSavesAreReleased) {
  const Tensor x = leaf({0});
  auto factor = std::make_shared<double>(3);
  const std::weak_ptr<double> watched = factor;
  const Tensor y = tg::recompute(
      [kept = std::move(factor)](const Tensors& in) { return tg::exp(in[0] * *kept); }, x)[0];
  EXPECT_FALSE(watched.expired());
  y.backward();
  EXPECT_TRUE(watched.expired());
  EXPECT_TRUE(has_values(x.grad(), {3}));
}

TEST_F(Recompute, ATapeThatIsNeverUsedIsFreed) {
  const Tensor w = random_leaf({2, 2});
  const Tensor h = tg::ones({20'001, 2});
  const Segmented f = [=](const Tensors& in) { return layer(in[0], w); };
  for (int t = 0; t < 20'000; ++t) h.at(t + 1) = tg::recompute(f, h[t])[0];
}

TEST_F(Recompute, HoldsOneSegmentAtATime) {
  constexpr int64_t kBytes = 128 * 128 * 4;
  const Tensor x = random_leaf({128, 128});
  const Tensor w = random_leaf({128, 128});
  const Segmented ten_steps = [&](const Tensors& in) {
    // A pass that asks only for x never runs the nodes of `side`.
    Tensor side = w;
    Tensor y = in[0];
    for (int i = 0; i < 10; ++i) y = tg::tanh(y), side = tg::tanh(side);
    return y + side;
  };
  const auto repeated = [](const Segmented& f, int count) -> Segmented {
    return [=](Tensors in) {
      for (int i = 0; i < count; ++i) in = tg::recompute(f, in);
      return in;
    };
  };
  const Segmented flat = repeated(ten_steps, 36);
  const Segmented nested = repeated(repeated(ten_steps, 6), 6);
  const auto loss = [&](const Segmented& f) { return tg::sum(f({x}).tensors()[0]); };
  const int64_t limit = (36 + 20 + 10) * kBytes;
  EXPECT_LT(peak_bytes_of([&] { loss(flat).backward(); }), limit);
  EXPECT_LT(peak_bytes_of([&] { loss(flat).backward({.retain_graph = true}); }), limit);
  EXPECT_LT(peak_bytes_of([&] { tg::grad(loss(flat), x); }), limit);
  EXPECT_LT(peak_bytes_of([&] { loss(nested).backward(); }), (12 + 20 + 10) * kBytes);
}

TEST_F(Recompute, SoDoesAWalkForwards) {
  int runs = 0;
  const Segmented inner = [&](const Tensors& in) { return ++runs, tg::tanh(tg::tanh(in[0])); };
  const Segmented outer = [&](const Tensors& in) {
    return tg::recompute(inner, tg::recompute(inner, in));
  };
  Tensor y = random_leaf({128, 128});
  for (int i = 0; i < 10; ++i) y = tg::recompute(outer, y)[0];
  const tg::Edge root = tg::edge_of(y);
  const auto walk = [&] {
    tg::RecomputedValues recomputed;
    for (tg::Node* node : tg::reachable_nodes({&root, 1})) {
      recomputed.drop_before(node->number());
      node->for_each_saved([&](tg::SavedTensor& saved) { node->unpack_if_saved(saved); });
    }
  };
  for (const int runs_so_far : {60, 100}) {
    EXPECT_LT(peak_bytes_of(walk), 6 * 128 * 128 * 4);
    EXPECT_EQ(runs, runs_so_far);
  }
}

TEST_F(Recompute, RefusesBadArguments) {
  const Segmented same = [](const Tensors& in) { return in; };
  const Segmented nothing = [](const Tensors&) { return Tensor(); };
  const Tensor x = leaf({1});
  EXPECT_TRUE(throws<tg::ValueError>([&] { tg::recompute(nullptr, x); }, {"recompute", "empty"}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { tg::recompute(same, {x, Tensor()}); }, {"input 1"}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { tg::recompute(nothing, x); }, {"output 0"}));
}

}  // namespace
}  // namespace test
