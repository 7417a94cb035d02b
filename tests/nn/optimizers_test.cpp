#include <tapegrad/tapegrad.h>

#include <cmath>
#include <memory>

#include "tests/support/array.h"
#include "tests/support/expect.h"
#include "tests/support/leaks.h"

namespace test {
namespace {

namespace optim = tg::optim;
using Tensors = std::vector<Tensor>;

class Optimizers : public LeakChecked {};

/// One element of a parameter, with its moments.
struct Element {
  double value = 0;
  double first = 0;
  double second = 0;
  int steps = 0;
};

void plain_step(const optim::SGDOptions& o, Element& e, double g) {
  g += o.weight_decay * e.value;
  if (o.momentum != 0) {
    e.first = e.steps++ == 0 ? g : o.momentum * e.first + (1 - o.dampening) * g;
    g = o.nesterov ? g + o.momentum * e.first : e.first;
  }
  e.value -= o.lr * g;
}

void plain_step(const optim::AdamOptions& o, Element& e, double g) {
  g += o.weight_decay * e.value;
  ++e.steps;
  e.first = o.betas[0] * e.first + (1 - o.betas[0]) * g;
  e.second = o.betas[1] * e.second + (1 - o.betas[1]) * g * g;
  e.value -= o.lr * e.first / (1 - std::pow(o.betas[0], e.steps)) /
             (std::sqrt(e.second / (1 - std::pow(o.betas[1], e.steps))) + o.eps);
}

void plain_step(const optim::AdamWOptions& o, Element& e, double g) {
  e.value *= 1 - o.lr * o.weight_decay;
  plain_step(optim::AdamOptions{.lr = o.lr, .betas = o.betas, .eps = o.eps}, e, g);
}

void plain_step(const optim::AdagradOptions& o, Element& e, double g) {
  g += o.weight_decay * e.value;
  e.first += g * g;
  e.value -= o.lr / (1 + o.lr_decay * e.steps++) * g /
             (std::sqrt(o.initial_accumulator_value + e.first) + o.eps);
}

/// The real numbers that x is made of, in Float64.
Tensor parts_of(const Tensor& x) {
  const Tensor plain = x.detach();
  return tg::flatten(tg::is_complex(x.dtype()) ? tg::stack({tg::real(plain), tg::imag(plain)})
                                               : plain)
      .to(DType::Float64);
}

template <class Optimizer, class Options>
void expect_rule(const Options& options) {
  // The 16-bit tolerances are half a unit in the last place for each of the five steps.
  const std::pair<DType, double> tolerances[] = {{DType::Float64, 1e-13},
                                                 {DType::Float32, 1e-5},
                                                 {DType::Complex64, 1e-5},
                                                 {DType::Float16, 5.0 / 2048},
                                                 {DType::BFloat16, 5.0 / 256}};
  for (const auto& [dtype, tolerance] : tolerances) {
    for (const Layout layout : kLayouts) {
      const Tensor x = laid_out(tg::randn({7, 41}, dtype), layout).requires_grad_();
      Optimizer optimizer(x, options);
      std::vector<Element> elements;
      for (const double value : parts_of(x).template to_vector<double>()) {
        elements.push_back({value});
      }
      std::vector<double> expected(elements.size());
      for (int step = 0; step < 5; ++step) {
        optimizer.zero_grad();
        optimizer.step();  // Without a gradient it must not count.
        x.set_grad(laid_out(tg::randn(x.shape(), dtype), kLayouts[step % 3]));
        const auto gradient = parts_of(x.grad()).template to_vector<double>();
        optimizer.step();
        for (size_t i = 0; i < elements.size(); ++i) {
          plain_step(options, elements[i], gradient[i]);
          expected[i] = elements[i].value;
        }
      }
      EXPECT_TRUE(is_close(parts_of(x), tg::from_vector(expected), tolerance))
          << tg::dtype_name(dtype) << ", layout " << static_cast<int>(layout);
    }
  }
}

TEST_F(Optimizers, SGD) {
  const auto expect = expect_rule<optim::SGD, optim::SGDOptions>;
  expect({.lr = 0.1});
  expect({.lr = 0.1, .momentum = 0.9, .dampening = 0.3, .weight_decay = 0.2});
  expect({.lr = 0.1, .momentum = 0.8, .nesterov = true});
}

TEST_F(Optimizers, Adam) {
  const auto expect = expect_rule<optim::Adam, optim::AdamOptions>;
  expect({.lr = 0.1});
  expect({.lr = 0.1, .betas = {0.5, 0.7}, .eps = 0.1, .weight_decay = 0.2});
}

TEST_F(Optimizers, AdamW) {
  const auto expect = expect_rule<optim::AdamW, optim::AdamWOptions>;
  expect({.lr = 0.1});
  expect({.lr = 0.1, .betas = {0.5, 0.7}, .eps = 0.1, .weight_decay = 0.5});
}

TEST_F(Optimizers, Adagrad) {
  const auto expect = expect_rule<optim::Adagrad, optim::AdagradOptions>;
  expect({.lr = 0.1});
  expect({.lr = 0.1,
          .lr_decay = 0.5,
          .weight_decay = 0.2,
          .initial_accumulator_value = 2,
          .eps = 0.1});
}

TEST_F(Optimizers, GroupsHaveTheirOwnOptionsAndShareTheFactor) {
  const Tensor a = tg::tensor(8.0).requires_grad_();
  const Tensor b = tg::tensor(8.0).requires_grad_();
  optim::SGD sgd(a, {.lr = 1});
  sgd.add_param_group(b, {.lr = 0.25, .weight_decay = 0.5});
  (a + b).backward();
  sgd.step();
  EXPECT_TRUE(has_values(tg::stack({a, b}), {7, 6.75}));
  sgd.set_lr_factor(0.5);
  sgd.set_lr(2, 1);
  sgd.step();
  EXPECT_TRUE(has_values(tg::stack({a, b}), {6.5, 2.375}));
  EXPECT_EQ(sgd.lr(1), 2);
  sgd.set_lr(3);
  EXPECT_EQ(sgd.lr(0) + sgd.lr(1), 6);
  EXPECT_TRUE(throws<tg::IndexError>([&] { sgd.lr(2); }, {"group 2"}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { sgd.add_param_group(a, {}); }, {"twice"}));
  EXPECT_EQ(sgd.num_groups(), 2);
}

TEST_F(Optimizers, RefuseBadArguments) {
  using tg::ValueError;
  const Tensor x = tg::ones({2}).requires_grad_();
  EXPECT_TRUE(throws<ValueError>([&] { optim::SGD(x, {.lr = -1}); }, {"SGD: ", "lr is -1"}));
  EXPECT_TRUE(throws<ValueError>([&] { optim::SGD(x, {.nesterov = true}); }, {"momentum"}));
  EXPECT_TRUE(throws<ValueError>([&] { optim::Adam(x, {.betas = {0.9, 1}}); }, {"betas"}));
  EXPECT_TRUE(throws<ValueError>([&] { optim::AdamW(x, {.eps = NAN}); }, {"eps"}));
  EXPECT_TRUE(throws<ValueError>([&] { optim::Adagrad{Tensors()}; }, {"empty"}));
  EXPECT_TRUE(throws<ValueError>([&] { optim::SGD{Tensor()}; }, {"undefined"}));
  EXPECT_TRUE(throws<tg::AutogradError>([&] { optim::SGD({x, x * 2}); }, {"parameter 1"}));
  EXPECT_TRUE(throws<tg::DTypeError>([&] { optim::SGD{tg::arange(2)}; }, {"Int64"}));
}

TEST_F(Optimizers, AStepThatThrowsChangesNothing) {
  const float borrowed[] = {1, 2};
  const Tensors both = {tg::ones({2}).requires_grad_(),
                        tg::from_blob(borrowed, {2}).requires_grad_()};
  optim::Adam adam(both);
  tg::sum(both[0] * both[1]).backward();
  EXPECT_TRUE(throws<tg::ValueError>([&] { adam.step(); }, {"Adam::step: ", "read-only"}));
  EXPECT_TRUE(has_values(both[0], {1, 1}));
  EXPECT_TRUE(has_values(adam.state_dict().at("state.0.step"), {0}));
}

TEST_F(Optimizers, AStepIsAWriteThatBackwardSees) {
  const Tensor x = tg::ones({2}).requires_grad_();
  optim::SGD sgd(x);
  const Tensor loss = tg::sum(x * x);
  loss.backward({.retain_graph = true});
  sgd.step();
  EXPECT_TRUE(throws<tg::AutogradError>([&] { loss.backward(); }, {"optimizers_test.cpp"}));
}

TEST_F(Optimizers, AStateMismatchNamesEveryEntryAndChangesNothing) {
  const Tensor x = tg::ones({2}).requires_grad_();
  optim::Adam adam(x, {.lr = 0.5});
  tg::sum(x).backward();
  adam.step();
  tg::TensorMap state = adam.state_dict();
  state["lr"] = tg::tensor({0.25});
  state["lr_factor"] = tg::tensor(-1.0);
  state["state.0.exp_avg"] = state["state.1.step"] = tg::ones({3});
  state.erase("state.0.exp_avg_sq");
  EXPECT_TRUE(throws<tg::ValueError>(
      [&] { adam.load_state_dict(state); },
      {"'lr_factor' holds -1", "'state.0.exp_avg' has shape [3]", "'state.0.exp_avg_sq' is missing",
       "'state.1.step' is not expected"}));
  EXPECT_EQ(adam.lr(), 0.5);
  EXPECT_TRUE(is_close(adam.state_dict().at("state.0.exp_avg"), tg::full({2}, 0.1), 1e-7));
}

TEST_F(Optimizers, ClippingScalesByTheJointNorm) {
  const Tensors all = {tg::zeros({2}).requires_grad_(), tg::zeros({}).requires_grad_(),
                       tg::zeros({5}).requires_grad_()};
  const auto clipped = [&](double max_norm, double order, double norm) {
    all[0].set_grad(tg::tensor({3.0, -4.0}));
    all[1].set_grad(tg::tensor(-12.0));
    EXPECT_NEAR(optim::clip_grad_norm_(all, max_norm, {.norm_type = order}), norm, 1e-6);
    return tg::concat({all[0].grad(), all[1].grad()[tg::NewAxis]});
  };
  const Tensor half = tg::tensor({1.5, -2.0, -6.0});
  EXPECT_TRUE(is_close(clipped(6.5, 2, 13), half, 1e-6));
  EXPECT_TRUE(is_close(clipped(9.5, 1, 19), half, 1e-6));
  EXPECT_TRUE(is_close(clipped(6, HUGE_VAL, 12), half, 1e-6));
  EXPECT_TRUE(has_values(clipped(14, 2, 13), {3, -4, -12}));
  EXPECT_FALSE(all[2].has_grad());

  all[1].set_grad(tg::tensor(NAN));
  optim::clip_grad_value_(all, 3.5);
  EXPECT_TRUE(has_values(all[1].grad(), {NAN}));
  EXPECT_TRUE(throws<tg::ValueError>(
      [&] { optim::clip_grad_norm_(all, 1, {.error_if_nonfinite = true}); }, {"nan"}));
  EXPECT_TRUE(has_values(all[0].grad(), {3, -3.5}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { optim::clip_grad_norm_(all, -1); }, {"max_norm"}));
}

TEST_F(Optimizers, ClippingTamesAGradientWhoseSquareOverflows) {
  const Tensor x = tg::zeros({2}).requires_grad_();
  x.set_grad(tg::tensor({3e30, 4e30}));
  EXPECT_NEAR(optim::clip_grad_norm_(x, 1), 5e30, 1e24);
  EXPECT_TRUE(is_close(x.grad(), tg::tensor({0.6, 0.8}), 1e-6));
}

TEST_F(Optimizers, SixteenBitStepsAreFloat32StepsRoundedOnce) {
  for (const DType dtype : {DType::Float16, DType::BFloat16}) {
    const Tensor narrow = tg::linspace(-2, 2, 37).to(dtype).requires_grad_();
    const Tensor wide = narrow.detach().to(DType::Float32).requires_grad_();
    for (const Tensor& x : {narrow, wide}) {
      x.set_grad(tg::linspace(3, -1, 37).to(dtype).to(x.dtype()));
      optim::AdamW(x, {.lr = 0.3}).step();
    }
    EXPECT_TRUE(is_identical(narrow.detach(), wide.detach().to(dtype)));
  }
}

TEST_F(Optimizers, IdleMomentsReachZeroWithoutBecomingSubnormal) {
  const Tensor x = tg::zeros({19}).requires_grad_();
  optim::Adam adam(x, {.betas = {0.9, 0.9}});
  optim::SGD sgd(x, {.momentum = 0.9});
  for (int step = 0; step < 900; ++step) {
    x.set_grad(tg::full({19}, step == 0 ? 1.0 : 0.0));
    adam.step();
    sgd.step();
  }
  EXPECT_TRUE(is_identical(adam.state_dict().at("state.0.exp_avg"), tg::zeros({19})));
  EXPECT_TRUE(is_identical(adam.state_dict().at("state.0.exp_avg_sq"), tg::zeros({19})));
  EXPECT_TRUE(is_identical(sgd.state_dict().at("state.0.momentum_buffer"), tg::zeros({19})));
}

TEST_F(Optimizers, ClippingTakesTheNormOfSixteenBitGradientsUnrounded) {
  const Tensor x = tg::zeros({1 << 12}, DType::BFloat16).requires_grad_();
  for (const double size : {0.0, 0x1p-100, 3.0, 0x1p100}) {
    for (const double order : {1.5, 2.0, HUGE_VAL}) {
      x.set_grad(tg::full(x.shape(), -size, x.dtype()));
      x.grad().at(tg::Slice(0, 3)) = 0;
      const double norm = size * std::pow(4093, 1 / order);
      EXPECT_NEAR(optim::clip_grad_norm_(x, HUGE_VAL, {.norm_type = order}), norm, 1e-5 * norm);
    }
  }
}

TEST_F(Optimizers, Schedules) {
  const double factors[] = {0.5, 1, 1, 0.8, 0.4, 0.2, 0.2};
  for (int step = 0; step < 7; ++step) {
    EXPECT_NEAR(optim::cosine_schedule(step, 5, {.warmup_steps = 2, .final_factor = 0.2}),
                factors[step], 1e-15);
    EXPECT_EQ(optim::warmup_schedule(step, 4), std::min(1.0, (step + 1) / 4.0));
  }
  EXPECT_EQ(optim::warmup_schedule(0, 0), 1);
  EXPECT_TRUE(throws<tg::ValueError>([] { optim::cosine_schedule(-1, 5); }, {"step is -1"}));
  EXPECT_TRUE(throws<tg::ValueError>([] { optim::cosine_schedule(0, 1, {.warmup_steps = 2}); }));
}

// Tables, whose gradients are held as rows.

using Make = std::function<std::unique_ptr<optim::Optimizer>(const Tensor&)>;

template <class Optimizer, class Options>
Make maker(const Options& options) {
  return [=](const Tensor& x) { return std::make_unique<Optimizer>(x, options); };
}

std::vector<Make> row_optimizers() {
  return {maker<optim::SGD>(optim::SGDOptions{.lr = 0.1}),
          maker<optim::Adagrad>(optim::AdagradOptions{.initial_accumulator_value = 0.5}),
          maker<optim::Adam>(optim::AdamOptions{.weight_decay = 0.1, .lazy = true}),
          maker<optim::AdamW>(optim::AdamWOptions{.lazy = true})};
}

void look_up(const Tensor& table, const Tensor& ids) {
  table.zero_grad();
  tg::sum(tg::sin(tg::embedding(ids, table) + 1)).backward();
}

TEST_F(Optimizers, AStepOnRowsHasTheBitsOfTheDenseStep) {
  std::vector<Make> makers = row_optimizers();
  makers.push_back(maker<optim::SGD>(optim::SGDOptions{.momentum = 0.9}));
  makers.push_back(maker<optim::SGD>(optim::SGDOptions{.weight_decay = 0.1}));
  makers.push_back(maker<optim::Adagrad>(optim::AdagradOptions{.weight_decay = 0.1}));
  makers.push_back(maker<optim::Adam>(optim::AdamOptions{}));
  for (const Make& make : makers) {
    const Tensor start = tg::randn({2000, 11});
    const Tensors tables = {start.clone().requires_grad_(), start.clone().requires_grad_()};
    const auto by_rows = make(tables[0]);
    const auto dense = make(tables[1]);
    for (int step = 0; step < 4; ++step) {
      look_up(tables[0], 100 * tg::randint(0, 20, {12}));
      const tg::RowGrad rows = tg::row_grad(tables[0]).value_or(tg::RowGrad());
      tables[1].set_grad(tg::scatter(tg::zeros_like(start), rows.rows, rows.values));
      optim::clip_grad_value_(tables, 0.75);
      ASSERT_TRUE(tg::row_grad(tables[0]) && !tg::row_grad(tables[1]));
      by_rows->step();
      dense->step();
    }
    EXPECT_TRUE(is_identical(tables[0], tables[1]));
    EXPECT_FALSE(tg::array_equal(tables[0], start));
  }
}

TEST_F(Optimizers, ClippingByNormKeepsRowsAndSumsRepeatsFirst) {
  const Tensor table = tg::zeros({20'000, 1}).requires_grad_();
  tg::sum(tg::embedding(tg::tensor({5, 9, 5, 9, 5, 9, 9}), table)).backward();
  EXPECT_EQ(optim::clip_grad_norm_(table, 1), 5);
  EXPECT_TRUE(tg::row_grad(table));
  EXPECT_TRUE(is_close(table.grad()[{tg::tensor({5, 9, 0}), 0}], tg::tensor({.6, .8, .0}), 1e-6));
}

TEST_F(Optimizers, LazyAdamMovesOnlyTheRowsLookedUp) {
  const optim::AdamOptions options = {.lr = 0.1, .weight_decay = 0.1, .lazy = true};
  const Tensor table = tg::ones({20'000, 1}, DType::Float64).requires_grad_();
  optim::Adam adam(table, options);
  std::vector<Element> rows(4, {.value = 1});
  const std::vector<int64_t> lookups[] = {{0, 1}, {1}, {2, 0}};
  for (int step = 0; step < 3; ++step) {
    look_up(table, tg::from_vector(lookups[step]));
    adam.step();
    for (const int64_t id : lookups[step]) {
      rows[id].steps = step;  // The bias correction goes by the table's steps, not the row's.
      plain_step(options, rows[id], std::cos(rows[id].value + 1));
    }
  }
  for (int id = 0; id < 4; ++id) EXPECT_NEAR(table[id].item<double>(), rows[id].value, 1e-14);
}

TEST_F(Optimizers, AnEmbeddingStepAllocatesAsMuchForTenMillionRowsAsForTenThousand) {
  const auto bytes_of_a_step = [](const Make& make, int64_t rows) {
    const Tensor table = tg::zeros({rows, 2}).requires_grad_();
    const Tensor ids = tg::tensor({3, 9'000, 3, 512, 77}) * (rows / 10'000);
    const auto optimizer = make(table);
    int64_t before = 0;
    // The first step makes the moments.
    for (int step = 0; step < 2; ++step) {
      before = tg::memory_stats().total_bytes;
      look_up(table, ids);
      optim::clip_grad_norm_(table, 0.1);
      optimizer->step();
      optimizer->zero_grad();
    }
    const int64_t bytes = tg::memory_stats().total_bytes - before;
    EXPECT_LT(table[ids][1][0].item<float>(), 0);
    return bytes;
  };
  for (const Make& make : row_optimizers()) {
    EXPECT_EQ(bytes_of_a_step(make, 10'000), bytes_of_a_step(make, 10'000'000));
  }
}

}  // namespace
}  // namespace test
