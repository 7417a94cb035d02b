#include <tapegrad/tapegrad.h>

#include <functional>
#include <stdexcept>

#include "tests/support/array.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"
#include "tests/support/leaks.h"

namespace test {
namespace {

namespace nn = tg::nn;
namespace optim = tg::optim;

class CustomOptimizers : public LeakChecked {};

/// Each test writes its own rule. By default, that is SGD without state.
struct Script {
  double lr = 0.5;
  std::function<tg::TensorMap(const Tensor&)> start = [](const Tensor&) { return tg::TensorMap(); };
  std::function<void(const Tensor&, tg::TensorMap&, double, int64_t)> move =
      [](const Tensor& x, tg::TensorMap&, double rate, int64_t) { x -= rate * x.grad(); };
  bool master_weights = false;
};

class Scripted : public optim::CustomOptimizer<Script> {
 public:
  explicit Scripted(const tg::TensorList& parameters, const Script& script = {},
                    const std::string& name = "Scripted")
      : CustomOptimizer(name, parameters, script) {}

 private:
  tg::TensorMap initial_state(const Tensor& x, const Script& script) const override {
    return script.start(x);
  }
  void update(const Tensor& x, tg::TensorMap& state, const Script& script,
              int64_t step) const override {
    script.move(x, state, script.lr, step);
  }
};

/// Has state of other shapes and dtypes than a matrix's own, both written and replaced.
Script factored_script() {
  return {.lr = 0x1p-10,
          .start =
              [](const Tensor& x) {
                return tg::TensorMap{{"rows", tg::zeros({x.size(0), 1}, x.dtype())},
                                     {"previous", tg::zeros_like(x)},
                                     {"flips", tg::tensor(0)}};
              },
          .move =
              [](const Tensor& x, tg::TensorMap& state, double lr, int64_t step) {
                state["rows"] += tg::mean(tg::square(x.grad()), 1, true);
                state["flips"] += tg::sum(x.grad() * state["previous"] < 0);
                x -= lr * (x.grad() + state["previous"]) / tg::sqrt(state["rows"] / step);
                state["previous"] = x.grad();
              },
          .master_weights = true};
}

Tensor leaf_with_unit_gradient(const tg::Shape& shape = {}) {
  Tensor x = tg::ones(shape).requires_grad_();
  x.set_grad(tg::ones(shape));
  return x;
}

TEST_F(CustomOptimizers, GetTheirGroupsRateAndEachParametersStep) {
  const Tensor a = leaf_with_unit_gradient(), b = tg::ones({}).requires_grad_();
  Scripted optimizer(a);
  optimizer.add_param_group(b,
                            {.lr = 2, .move = [](const Tensor& x, auto&, double lr, int64_t step) {
                               tg::fill_(x, 100 * lr + static_cast<double>(step));
                             }});
  optimizer.step();
  EXPECT_TRUE(has_values(tg::stack({a, b}), {0.5, 1}));
  Scripted moved = std::move(optimizer);
  moved.zero_grad();
  (a + b).backward();
  moved.set_lr(3, 1);
  moved.set_lr_factor(0.5);
  moved.step();
  EXPECT_TRUE(has_values(tg::stack({a, b}), {0.25, 151}));
  EXPECT_TRUE(a.is_leaf());
  EXPECT_TRUE(has_values(moved.state_dict().at("state.0.step"), {2}));
}

TEST_F(CustomOptimizers, ARefusedGroupLeavesNoTrace) {
  const Tensor a = leaf_with_unit_gradient(), b = leaf_with_unit_gradient();
  Scripted optimizer(a);
  EXPECT_TRUE(throws<tg::ValueError>([&] { optimizer.add_param_group(a, {.move = nullptr}); },
                                     {"Scripted: ", "twice"}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { optimizer.add_param_group(b, {.lr = -1}); }, {"-1"}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { Scripted(a, {}, ""); }, {"name is empty"}));
  optimizer.add_param_group(b, {.lr = 0.25});
  optimizer.step();
  EXPECT_TRUE(has_values(b, {0.75}));
}

TEST_F(CustomOptimizers, AResumedRunEndsWithTheSameBits) {
  struct Fit {
    nn::Linear model{3, 2, {.bias = false}};
    Scripted optimizer{model.parameters(), factored_script()};

    void run(int steps) {
      for (int step = 0; step < steps; ++step) {
        optimizer.zero_grad();
        tg::sum(tg::sin(model(tg::randn({4, 3}, model.weight.dtype())))).backward();
        optimizer.step();
      }
    }
  };
  const TemporaryFolder folder;
  for (const DType dtype : {DType::Float64, DType::BFloat16}) {
    for (const int stop : {0, 3}) {
      Fit unbroken, resumed;
      unbroken.run(stop);
      for (Fit* fit : {&unbroken, &resumed}) fit->model.to(dtype);
      nn::save_checkpoint(folder / "run", unbroken.model, unbroken.optimizer);
      unbroken.run(3);
      nn::save_checkpoint(folder / "unbroken", unbroken.model, unbroken.optimizer);
      nn::load_checkpoint(folder / "run", resumed.model, resumed.optimizer);
      resumed.run(3);
      nn::save_checkpoint(folder / "resumed", resumed.model, resumed.optimizer);
      EXPECT_TRUE(read_file(folder / "resumed") == read_file(folder / "unbroken"));
      EXPECT_EQ(resumed.optimizer.state_dict().at("state.0.rows").dtype(),
                dtype == DType::Float64 ? dtype : DType::Float32);
    }
  }
}

TEST_F(CustomOptimizers, AStateMismatchNamesEveryEntryAndChangesNothing) {
  Scripted optimizer(leaf_with_unit_gradient({2, 3}), factored_script());
  optimizer.step();
  tg::TensorMap state = optimizer.state_dict();
  state["state.0.rows"] = state["state.0.columns"] = tg::zeros({3});
  state["state.0.flips"] = tg::tensor(7);
  state.erase("state.0.previous");
  EXPECT_TRUE(
      throws<tg::ValueError>([&] { optimizer.load_state_dict(state); },
                             {"'state.0.rows' has shape [3]", "'state.0.previous' is missing",
                              "'state.0.columns' is not expected"}));
  EXPECT_TRUE(has_values(optimizer.state_dict().at("state.0.flips"), {0}));
}

TEST_F(CustomOptimizers, StateSharesNoMemoryWithWhatItWasMadeFrom) {
  const Tensor x = leaf_with_unit_gradient();
  Scripted optimizer(x, {.start =
                             [](const Tensor& p) {
                               return tg::TensorMap{{"first", p}, {"last", p}};
                             },
                         .move =
                             [](const Tensor& p, tg::TensorMap& state, double, int64_t) {
                               p += 1;
                               state["last"] = p.grad();
                             }});
  optimizer.step();
  (5 * x).backward();
  EXPECT_TRUE(has_values(optimizer.state_dict().at("state.0.first"), {1}));
  EXPECT_TRUE(has_values(optimizer.state_dict().at("state.0.last"), {1}));
}

TEST_F(CustomOptimizers, StateThatCouldNotBeLoadedIsRefusedAtOnce) {
  const Tensor x = leaf_with_unit_gradient();
  for (const char* name : {"step", "master"}) {
    Scripted optimizer(x, {.start = [&](const Tensor& p) { return tg::TensorMap{{name, p}}; }});
    EXPECT_TRUE(throws<tg::ValueError>([&] { optimizer.step(); }, {"Scripted::step: ", name}));
  }
  Scripted undefined(x, {.start = [](const Tensor&) { return tg::TensorMap{{"mean", {}}}; }});
  EXPECT_TRUE(throws<tg::ValueError>([&] { undefined.step(); }, {"no tensor for 'mean'"}));
  Scripted unruly(x, {.start =
                          [](const Tensor& p) {
                            return tg::TensorMap{{"a", p}, {"b", p}};
                          },
                      .move =
                          [](const Tensor& p, tg::TensorMap& state, double, int64_t) {
                            state = {{"a", tg::ones({2})}, {"c", p}};
                          }});
  EXPECT_TRUE(throws<tg::ValueError>(
      [&] { unruly.step(); }, {"'a' has shape [2]", "'b' is missing", "'c' is not expected"}));
}

TEST_F(CustomOptimizers, AThrowEndsTheStepAtThatParameter) {
  const auto values_and_steps = [](const Tensor& middle, const Script& script) {
    Scripted optimizer(leaf_with_unit_gradient());
    optimizer.add_param_group(middle, script);
    optimizer.add_param_group(leaf_with_unit_gradient(), {});
    EXPECT_THROW(optimizer.step(), std::runtime_error);
    EXPECT_TRUE(tg::is_grad_enabled());
    std::vector<Tensor> found = optimizer.parameters();
    const tg::TensorMap state = optimizer.state_dict();
    for (const char* key : {"state.0.step", "state.1.step", "state.2.step"}) {
      found.push_back(state.at(key).to(DType::Float32));
    }
    optimizer.load_state_dict(state);
    return tg::stack(found);
  };
  const auto fail = [](const auto&...) -> tg::TensorMap { throw std::runtime_error("no"); };
  EXPECT_TRUE(has_values(values_and_steps(leaf_with_unit_gradient(), {.move = fail}),
                         {0.5, 1, 1, 1, 0, 0}));
  EXPECT_TRUE(
      has_values(values_and_steps(leaf_with_unit_gradient(), {.start = fail}), {1, 1, 1, 0, 0, 0}));
  const float borrowed = 1;
  const Tensor read_only = tg::from_blob(&borrowed, {}).requires_grad_();
  read_only.backward();
  EXPECT_TRUE(has_values(values_and_steps(read_only, {}), {1, 1, 1, 0, 0, 0}));
}

TEST_F(CustomOptimizers, MasterWeightsKeepRowsAndYieldToOtherWrites) {
  const Tensor table = tg::ones({20'000, 1}, DType::BFloat16).requires_grad_();
  Scripted optimizer(table, {.lr = 0x1p-14,
                             .move =
                                 [](const Tensor& x, tg::TensorMap&, double lr, int64_t) {
                                   const tg::RowGrad rows = tg::row_grad(x).value_or(tg::RowGrad());
                                   x.at(rows.rows) -= lr * rows.values;
                                 },
                             .master_weights = true});
  tg::sum(tg::embedding(tg::tensor({0, 1}), table)).backward();
  optimizer.step();
  table.detach().at(1) = 2;
  optimizer.step();
  EXPECT_TRUE(has_values(optimizer.state_dict().at("state.0.master")[tg::Slice(0, 3)],
                         {1 - 0x1p-13, 2 - 0x1p-14, 1}));
  for (int step = 2; step < 64; ++step) optimizer.step();
  EXPECT_TRUE(has_values(table[0], {1 - 0x1p-8}));
}

TEST_F(CustomOptimizers, HaveAKindOfTheirOwn) {
  const TemporaryFolder folder;
  nn::Linear model(1, 1);
  Scripted own(model.parameters(), {}, "SGD"), other(model.parameters());
  optim::SGD sgd(model.parameters());
  nn::save_checkpoint(folder / "run", model, own);
  EXPECT_TRUE(throws<tg::FileError>([&] { nn::load_checkpoint(folder / "run", model, sgd); },
                                    {"of custom SGD, but the optimizer is SGD;"}));
  EXPECT_TRUE(throws<tg::FileError>([&] { nn::load_checkpoint(folder / "run", model, other); },
                                    {"is custom Scripted;"}));
  EXPECT_EQ(tg::load_safetensors_with_metadata(folder / "run").metadata["tapegrad.checkpoint"],
            "2");
}

}  // namespace
}  // namespace test
