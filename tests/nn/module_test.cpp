#include <tapegrad/tapegrad.h>

#include <cmath>
#include <stdexcept>

#include "tests/support/array.h"
#include "tests/support/expect.h"
#include "tests/support/leaks.h"

namespace test {
namespace {

namespace nn = tg::nn;
using Names = std::vector<std::string>;
using Tensors = std::vector<Tensor>;

class Module : public LeakChecked {};

struct Net : nn::Layer {
  nn::Linear& hidden = register_module("hidden", nn::Linear(3, 4));
  nn::Sequential& tail =
      register_module("tail", nn::Sequential(nn::BatchNorm(4), nn::Dropout(0.25), nn::Tanh()));
  Tensor& scale = register_parameter("scale", tg::randn({4}));
  Tensor& shift = register_buffer("shift", tg::randn({4}));

  Tensor forward(const Tensor& x) override { return tail(hidden(x)) * scale + shift; }
};

template <class Entries>
Names names_of(const Entries& entries) {
  Names names;
  for (const auto& entry : entries) names.push_back(entry.first);
  return names;
}

tg::TensorMap copy_of_state(const nn::Module& module) {
  tg::TensorMap state = module.state_dict();
  for (auto& entry : state) entry.second = entry.second.clone();
  return state;
}

void expect_state(const nn::Module& module, const tg::TensorMap& expected) {
  ASSERT_EQ(names_of(module.state_dict()), names_of(expected));
  for (const auto& [name, x] : module.state_dict()) {
    EXPECT_TRUE(is_identical(x, expected.at(name))) << name;
  }
}

TEST_F(Module, ListsItsOwnEntriesBeforeThoseOfItsChildren) {
  const Net net;
  EXPECT_EQ(names_of(net.named_parameters()),
            (Names{"scale", "hidden.weight", "hidden.bias", "tail.0.weight", "tail.0.bias"}));
  EXPECT_EQ(
      names_of(net.named_buffers()),
      (Names{"shift", "tail.0.running_mean", "tail.0.running_var", "tail.0.num_batches_tracked"}));
  EXPECT_EQ(names_of(net.named_children()), (Names{"hidden", "tail"}));
  EXPECT_EQ(net.state_dict().size(), 9);
  for (const Tensor& parameter : net.parameters()) EXPECT_TRUE(parameter.requires_grad());
  for (const auto& entry : net.state_dict()) EXPECT_FALSE(entry.second.requires_grad());
  EXPECT_EQ(names_of(nn::Linear(2, 2, {.bias = false}).state_dict()), Names{"weight"});
}

TEST_F(Module, ListsWhatIsSharedOnceButSavesItUnderEachName) {
  const auto shared = std::make_shared<nn::Linear>(2, 2);
  nn::Sequential net;
  net.append(shared);
  net.append(shared);
  net.append(nn::Linear(2, 2, {.bias = false})).weight = shared->weight;
  EXPECT_EQ(names_of(net.named_parameters()), (Names{"0.weight", "0.bias"}));
  EXPECT_EQ(names_of(net.state_dict()),
            (Names{"0.bias", "0.weight", "1.bias", "1.weight", "2.weight"}));
  EXPECT_TRUE(tg::gradcheck(net, tg::randn({3, 2})));
}

TEST_F(Module, RefusesBadRegistrations) {
  const auto net = std::make_shared<Net>();
  const Tensor x = tg::ones({1});
  const Tensor tracked = net->scale * 2;
  EXPECT_TRUE(throws<tg::ValueError>([&] { net->register_buffer("hidden", x); }, {"'hidden'"}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { net->register_parameter("a.b", x); }, {"no dot"}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { net->register_parameter("", x); }));
  EXPECT_TRUE(throws<tg::ValueError>([&] { net->tail.register_module("loop", net); }, {"own"}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { net->register_module("n", std::shared_ptr<Net>()); }));
  EXPECT_TRUE(throws<tg::AutogradError>([&] { net->register_parameter("p", tracked); }));
  EXPECT_TRUE(throws<tg::AutogradError>([&] { net->register_buffer("b", tracked); }));
  EXPECT_TRUE(throws<tg::DTypeError>([&] { net->register_parameter("i", tg::arange(2)); }));
  EXPECT_FALSE(x.requires_grad());
  EXPECT_EQ(net->state_dict().size(), 9);
}

TEST_F(Module, ModesGradientsAndFreezingReachEveryChild) {
  Net net;
  EXPECT_TRUE(net.tail[1].is_training());
  net.eval();
  EXPECT_FALSE(net.is_training() || net.tail[1].is_training());
  net.train();
  EXPECT_TRUE(net.tail[-2].is_training());
  EXPECT_TRUE(throws<tg::IndexError>([&] { net.tail[3]; }, {"3", "[-3, 3)"}));

  net.hidden.requires_grad_(false);
  tg::sum(net(tg::randn({5, 3}))).backward();
  EXPECT_FALSE(net.hidden.weight.has_grad());
  EXPECT_TRUE(net.tail.parameters()[0].has_grad());
  net.zero_grad();
  for (const Tensor& parameter : net.parameters()) EXPECT_FALSE(parameter.has_grad());
}

TEST_F(Module, ReferencesSurviveAMove) {
  auto first = std::make_unique<Net>();
  first->eval();
  const Tensor x = tg::randn({2, 3});
  const Tensor expected = (*first)(x);
  Net moved(std::move(*first));
  first.reset();
  EXPECT_TRUE(is_identical(moved(x), expected));
}

TEST_F(Module, ConvertsFloatingStateForEveryHandle) {
  Net net;
  const Tensor handle = net.hidden.weight;
  const Tensor before = handle.detach().clone();
  tg::optim::Adam adam(net.parameters());
  tg::sum(net(tg::randn({5, 3}))).backward();
  net.to(DType::Float64);
  EXPECT_TRUE(is_identical(handle, before.to(DType::Float64)));
  EXPECT_TRUE(handle.requires_grad() && handle.is_leaf() && !handle.has_grad());
  EXPECT_EQ(net.shift.dtype(), DType::Float64);
  EXPECT_EQ(net.state_dict().at("tail.0.num_batches_tracked").dtype(), DType::Int64);

  tg::sum(net(tg::randn({5, 3}, DType::Float64))).backward();
  adam.step();
  EXPECT_FALSE(tg::array_equal(handle, before.to(DType::Float64)));
  EXPECT_TRUE(throws<tg::DTypeError>([&] { net.to(DType::Int32); }, {"Int32"}));
}

TEST_F(Module, LoadsACopyOfAStateAndConvertsIt) {
  Net source;
  Net net;
  source(tg::randn({5, 3}));
  const tg::TensorMap expected = copy_of_state(source);
  source.to(DType::Float64);
  net.load_state_dict(source.state_dict());
  nn::init::zeros_(source.scale);
  expect_state(net, expected);
  EXPECT_TRUE(net.scale.requires_grad());
}

TEST_F(Module, LoadsItsOwnEntriesSwapped) {
  nn::Sequential net(nn::Linear(2, 2), nn::Linear(2, 2));
  tg::TensorMap expected = copy_of_state(net);
  tg::TensorMap state = net.state_dict();
  std::swap(expected["0.weight"], expected["1.weight"]);
  std::swap(state["0.weight"], state["1.weight"]);
  net.load_state_dict(state);
  expect_state(net, expected);
}

TEST_F(Module, AMismatchNamesEveryEntryAndChangesNothing) {
  Net net;
  const tg::TensorMap before = copy_of_state(net);
  tg::TensorMap state = Net().state_dict();
  state.erase("hidden.bias");
  state.erase("shift");
  state["extra"] = state["tail.9.weight"] = tg::ones({1});
  state["hidden.weight"] = tg::ones({3, 4});
  state["tail.0.bias"] = tg::ones({4}, DType::Complex64);
  EXPECT_TRUE(throws<tg::ValueError>(
      [&] { net.load_state_dict(state); },
      {"load_state_dict: ", "'hidden.bias' is missing", "'shift' is missing",
       "'extra' is not expected", "'tail.9.weight' is not expected",
       "'hidden.weight' has shape [3, 4]; it needs [4, 3]", "'tail.0.bias' is Complex64"}));
  expect_state(net, before);
}

TEST_F(Module, ALoadIsAWriteThatBackwardSees) {
  Net net;
  const Tensor loss = tg::sum(net(tg::randn({5, 3})));
  net.load_state_dict(Net().state_dict());
  EXPECT_TRUE(throws<tg::AutogradError>([&] { loss.backward(); }, {"module_test.cpp"}));
}

TEST_F(Module, GradcheckCoversEachParameterAndLeavesNoTrace) {
  Net net;
  const Tensor x = tg::randn({5, 3});
  tg::sum(net(x)).backward();
  const Tensor gradient = net.scale.grad().clone();
  const tg::TensorMap before = copy_of_state(net);
  const tg::GeneratorState random_state = tg::default_generator().state();

  const tg::GradcheckReport report = tg::gradcheck(net, x);
  EXPECT_TRUE(report) << report;
  EXPECT_EQ(report.checked, 5 * 4 * (15 + 4 + 12 + 4 + 4 + 4));
  expect_state(net, before);
  EXPECT_TRUE(is_identical(net.scale.grad(), gradient));
  EXPECT_EQ(tg::default_generator().state(), random_state);
}

TEST_F(Module, GradcheckBlamesTheParameterWithAWrongGradient) {
  nn::Linear layer(2, 2);
  const auto wrong = [&](const Tensors& in) { return layer(in[0]) + layer.bias.detach(); };
  const tg::GradcheckReport report = tg::gradcheck(layer, wrong, tg::randn({2}));
  EXPECT_EQ(report.verdict, tg::GradcheckVerdict::WrongGradient);
  EXPECT_EQ(report.input.tensor, 2);
  EXPECT_TRUE(report.diagnosis.starts_with("the cause is detach() of a parameter")) << report;
  EXPECT_NEAR(report.analytic, 1, 1e-6);
  EXPECT_NEAR(report.numerical, 2, 1e-6);
}

TEST_F(Module, GradcheckRestoresTheOriginalsOnAnException) {
  for (const int failing_call : {1, 4}) {
    Net net;
    const tg::TensorMap before = copy_of_state(net);
    const float* elements = net.scale.data<const float>();
    int calls = 0;
    const auto failing = [&](const Tensors& in) {
      EXPECT_EQ(net.scale.dtype(), DType::Float64);
      Tensor y = net(in[0]);
      net.shift = net.shift * 1;
      if (++calls == failing_call) throw std::logic_error("the user's fault");
      return y;
    };
    EXPECT_TRUE(throws<std::logic_error>([&] {
      static_cast<void>(tg::gradcheck(net, failing, tg::randn({5, 3})));
    }));
    expect_state(net, before);
    EXPECT_EQ(net.scale.data<const float>(), elements);
    EXPECT_TRUE(net.scale.is_leaf() && net.scale.requires_grad() && !net.scale.has_grad());
  }
}

TEST_F(Module, InitialisersHaveTheirMeanAndVariance) {
  // Fan-in 50 * 4 and fan-out 100 * 4.
  const Tensor w = tg::empty({100, 50, 2, 2}).requires_grad_();
  const auto expect = [](const Tensor& x, double mean, double variance, bool uniform) {
    const std::vector<double> values = x.to_vector<double>();
    const auto count = static_cast<double>(values.size());
    double first = 0;
    double second = 0;
    double largest = 0;
    for (const double value : values) {
      const double standard = (value - mean) / std::sqrt(variance);
      first += standard / count;
      second += standard * standard / count;
      largest = std::max(largest, std::abs(standard));
    }
    EXPECT_NEAR(first, 0, 5 / std::sqrt(count));
    EXPECT_NEAR(second, 1, 5 * std::sqrt(2 / count));
    EXPECT_EQ(largest < std::sqrt(3.001), uniform);
  };
  expect(nn::init::uniform_(w, 1, 4), 2.5, 9.0 / 12, true);
  expect(nn::init::normal_(w, -1, 3), -1, 9, false);
  expect(nn::init::xavier_uniform_(w, 2), 0, 4 * 2.0 / 600, true);
  expect(nn::init::xavier_normal_(w), 0, 2.0 / 600, false);
  expect(nn::init::kaiming_uniform_(w, {.a = 1}), 0, 1.0 / 200, true);
  expect(nn::init::kaiming_normal_(w, {.mode = nn::init::FanMode::FanOut}), 0, 2.0 / 400, false);
  expect(nn::Linear(200, 100).weight, 0, 1.0 / (3 * 200), true);
  expect(nn::Conv2d(40, 100, 3, {.groups = 2}).weight, 0, 1.0 / (3 * 20 * 9), true);
  expect(nn::ConvTranspose1d(40, 100, 9, {.groups = 2}).weight, 0, 1.0 / (3 * 50 * 9), true);
  expect(nn::Embedding(200, 100).weight, 0, 1, false);
  expect(nn::GRU(100, 64).parameters()[0], 0, 1.0 / (3 * 64), true);
  EXPECT_TRUE(is_identical(nn::init::constant_(w, 3), tg::full(w.shape(), 3.0)));
  EXPECT_TRUE(w.is_leaf());
  EXPECT_TRUE(throws<tg::ShapeError>([] { nn::init::xavier_normal_(tg::empty({3})); }, {"[3]"}));
  EXPECT_TRUE(throws<tg::DTypeError>([] { nn::init::normal_(tg::arange(3)); }, {"Int64"}));
}

TEST_F(Module, OrthogonalMakesTheShorterSideOrthonormal) {
  for (const Shape& shape : {Shape{4, 9}, Shape{9, 4}, Shape{48, 48}, Shape{4, 3, 3}}) {
    const Tensor w = tg::flatten(nn::init::orthogonal_(tg::empty(shape), 2), 1);
    const Tensor wide = w.size(0) <= w.size(1) ? w : tg::transpose(w);
    EXPECT_TRUE(is_close(tg::matmul(wide, tg::transpose(wide)), 4 * tg::eye(wide.size(0)), 1e-5));
  }
}

TEST(ModuleTo, GivesAGradientOfTheNewDTypeThroughAnOlderView) {
  tg::nn::Linear layer(3, 2);
  const tg::Tensor row = layer.weight[1];
  const tg::Tensor transposed = tg::transpose(layer.weight);
  layer.to(tg::DType::Float64);
  (tg::sum(row * 2) + tg::sum(transposed)).backward();
  EXPECT_EQ(layer.weight.grad().dtype(), tg::DType::Float64);
  EXPECT_EQ(layer.weight.grad().to_vector<double>(), (std::vector<double>{1, 1, 1, 3, 3, 3}));
}

TEST_F(Module, ALossRecordedBeforeToGivesAGradientOfTheNewDtype) {
  nn::Module module;
  const Tensor w = module.register_parameter("w", tg::tensor({1, 2}, DType::Float32));
  const Tensor loss = tg::sum(w * w);
  module.to(DType::Float64);
  loss.backward();
  EXPECT_TRUE(is_identical(w.grad(), tg::tensor({2, 4}, DType::Float64)));
}

TEST_F(Module, ATrackedWriteThroughAViewOlderThanToIsRefused) {
  nn::Module module;
  const Tensor buffer = module.register_buffer("buffer", tg::zeros({2, 2}));
  const Tensor row = buffer[0], values = tg::ones({2}).requires_grad_();
  module.to(DType::Float64);
  EXPECT_TRUE(throws<tg::AutogradError>([&] { tg::copy_(row, values); }));
  EXPECT_FALSE(buffer.requires_grad());
}

TEST_F(Module, TiedTensorsLoadOnlyValuesThatAgree) {
  const Tensor table = tg::zeros({2, 2});
  nn::Module module;
  module.register_buffer("first", table);
  module.register_buffer("same", table);
  module.register_buffer("turned", tg::transpose(table));
  module.register_buffer("row", table[1]);
  const Tensor values = tg::tensor({{1.0, 2.0}, {3.0, std::nan("")}});
  const tg::TensorMap state = {{"first", values},
                               {"same", values.to(DType::Float64)},
                               {"turned", tg::transpose(values)},
                               {"row", values[1]}};
  for (const std::string name : {"first", "same", "turned", "row"}) {
    tg::TensorMap other = state;
    other[name] = other[name] + 1;
    EXPECT_TRUE(throws<tg::ValueError>([&] { module.load_state_dict(other); }, {name, "tied"}));
    EXPECT_TRUE(has_values(table, {0, 0, 0, 0}));
  }
  module.load_state_dict(state);
  EXPECT_TRUE(is_identical(table, values));
}

}  // namespace
}  // namespace test
