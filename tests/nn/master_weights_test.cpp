// The reference is the same optimizer on Float32, which optimizers_test.cpp checks by plain loops.

#include <tapegrad/tapegrad.h>

#include <cmath>
#include <functional>
#include <memory>

#include "tests/support/array.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"
#include "tests/support/leaks.h"

namespace test {
namespace {

namespace nn = tg::nn;
namespace optim = tg::optim;

class MasterWeights : public LeakChecked {};

using MakeMastered = std::function<std::unique_ptr<optim::Optimizer>(const Tensor&)>;

template <class Optimizer, class Options>
MakeMastered mastered(Options options) {
  options.master_weights = true;
  return [=](const Tensor& x) { return std::make_unique<Optimizer>(x, options); };
}

std::vector<MakeMastered> mastered_row_rules() {
  return {mastered<optim::SGD>(optim::SGDOptions{}),
          mastered<optim::Adagrad>(optim::AdagradOptions{}),
          mastered<optim::Adam>(optim::AdamOptions{.lazy = true}),
          mastered<optim::AdamW>(optim::AdamWOptions{.lazy = true})};
}

Tensor master_of(const optim::Optimizer& optimizer) {
  return optimizer.state_dict().at("state.0.master");
}

Tensor widened_leaf(const Tensor& x) {
  return x.detach().to(DType::Float32).clone().requires_grad_();
}

void step_by_ones(optim::Optimizer& optimizer) {
  for (const Tensor& x : optimizer.parameters()) x.set_grad(tg::ones_like(x));
  optimizer.step();
}

TEST_F(MasterWeights, LetSmallStepsAddUp) {
  const Tensor plain = tg::ones({1}, DType::BFloat16).requires_grad_();
  const Tensor kept = tg::ones({1}, DType::BFloat16).requires_grad_();
  optim::AdamW optimizer(plain, {.weight_decay = 0});
  optimizer.add_param_group(kept, {.weight_decay = 0, .master_weights = true});
  for (int step = 0; step < 500; ++step) step_by_ones(optimizer);
  EXPECT_TRUE(has_values(plain, {1}));
  EXPECT_TRUE(has_values(kept, {0.5}));
}

TEST_F(MasterWeights, HaveTheBitsOfTheFloat32Optimizer) {
  std::vector<MakeMastered> rules = mastered_row_rules();
  rules.push_back(mastered<optim::SGD>(
      optim::SGDOptions{.momentum = 0.9, .weight_decay = 0.1, .nesterov = true}));
  rules.push_back(mastered<optim::Adam>(optim::AdamOptions{.weight_decay = 0.1}));
  const ThreadCount threads(3);
  const auto expect_same = [&](const Tensor& start) {
    for (const MakeMastered& make : rules) {
      const Tensor wide = widened_leaf(start);
      const Tensor narrow = start.detach().requires_grad_();
      const auto ours = make(narrow), reference = make(wide);
      for (int step = 0; step < 4; ++step) {
        narrow.set_grad(tg::randn(start.shape(), start.dtype()));
        wide.set_grad(narrow.grad().to(DType::Float32));
        ours->step();
        reference->step();
      }
      EXPECT_TRUE(is_identical(master_of(*ours), wide.detach()));
      EXPECT_TRUE(is_identical(narrow.detach(), wide.detach().to(start.dtype())));
      EXPECT_FALSE(reference->state_dict().contains("state.0.master"));
    }
  };
  for (const DType dtype : {DType::Float16, DType::BFloat16}) {
    for (const Layout layout : kLayouts) expect_same(laid_out(tg::randn({7, 41}, dtype), layout));
    for (const tg::Shape& shape : {tg::Shape{}, tg::Shape{0, 3}, tg::Shape{301, 1001}}) {
      expect_same(tg::randn(shape, dtype));
    }
  }
}

TEST_F(MasterWeights, AWriteByOthersWinsOnlyWhereItChangedSomething) {
  for (const DType dtype : {DType::Float16, DType::BFloat16}) {
    const Tensor x = tg::zeros({37}, dtype).requires_grad_();
    optim::SGD sgd(x, {.lr = 0x1p-14, .master_weights = true});
    tg::fill_(x.detach(), 1);
    step_by_ones(sgd);
    const Tensor written = tg::tensor({3, 36});
    x.detach().at(written) = 0.25;
    x.detach().at(5) = 1;
    x.detach().at(6) = HUGE_VAL;
    step_by_ones(sgd);
    const Tensor expected = tg::full({37}, 1 - 0x1p-13);
    expected.at(written) = 0.25 - 0x1p-14;
    expected.at(6) = HUGE_VAL;
    EXPECT_TRUE(is_identical(master_of(sgd), expected));
  }
}

TEST_F(MasterWeights, ARepairedParameterRecoversFromNaN) {
  const Tensor x = tg::ones({19}, DType::BFloat16).requires_grad_();
  optim::SGD sgd(x, {.lr = 0.5, .master_weights = true});
  x.set_grad(tg::full({19}, NAN, x.dtype()));
  sgd.step();
  tg::fill_(x.detach(), 2);
  step_by_ones(sgd);
  EXPECT_TRUE(is_identical(master_of(sgd), tg::full({19}, 1.5)));
}

TEST_F(MasterWeights, FollowTheModulesDType) {
  nn::Module model;
  const Tensor x = model.register_parameter("x", tg::ones({1}));
  optim::SGD sgd(x, {.lr = 0x1p-14, .master_weights = true});
  step_by_ones(sgd);
  model.to(DType::BFloat16);
  step_by_ones(sgd);
  step_by_ones(sgd);
  EXPECT_TRUE(has_values(master_of(sgd), {1 - 0x1p-13}));
  model.to(DType::Float64);
  EXPECT_FALSE(sgd.state_dict().contains("state.0.master"));
  step_by_ones(sgd);
  EXPECT_TRUE(has_values(x, {1 - 0x1p-14}));
}

TEST_F(MasterWeights, AStepOnRowsCostsThoseRows) {
  const auto bytes_of_a_step = [](const MakeMastered& make, int64_t rows) {
    const Tensor table = tg::ones({rows, 3}, DType::BFloat16).requires_grad_();
    const Tensor wide = widened_leaf(table);
    const auto ours = make(table), reference = make(wide);
    const Tensor ids = tg::tensor({9'000, 3, 512}) * (rows / 10'000);
    int64_t bytes = 0;
    for (int step = 0; step < 2; ++step) {
      const Tensor values = tg::randn({3, 3}, table.dtype());
      tg::set_row_grad(table, {ids, values});
      tg::set_row_grad(wide, {ids, values.to(DType::Float32)});
      reference->step();
      const int64_t before = tg::memory_stats().total_bytes;
      ours->step();
      bytes = tg::memory_stats().total_bytes - before;
    }
    EXPECT_TRUE(tg::array_equal(master_of(*ours), wide));
    return bytes;
  };
  for (const MakeMastered& make : mastered_row_rules()) {
    EXPECT_EQ(bytes_of_a_step(make, 10'000), bytes_of_a_step(make, 200'000));
  }
}

TEST_F(MasterWeights, AStepIsAllOrNothingAndAWriteToTheStateDict) {
  const Tensor x = tg::ones({1}, DType::BFloat16).requires_grad_();
  optim::SGD sgd(x, {.lr = 0x1p-14, .master_weights = true});
  step_by_ones(sgd);
  const Tensor master = master_of(sgd);
  const int64_t version = master.version();
  step_by_ones(sgd);
  EXPECT_GT(master.version(), version);

  const float borrowed[] = {1};
  sgd.add_param_group(tg::from_blob(borrowed, {1}).requires_grad_(), {});
  EXPECT_TRUE(throws<tg::ValueError>([&] { step_by_ones(sgd); }, {"read-only"}));
  EXPECT_TRUE(has_values(master_of(sgd), {1 - 0x1p-13}));
}

TEST_F(MasterWeights, MayBeTurnedOnByALoadButNotOff) {
  const Tensor x = tg::ones({1}, DType::BFloat16).requires_grad_();
  optim::SGD with(x, {.lr = 0x1p-14, .master_weights = true}), without(x, {.lr = 0x1p-14});
  step_by_ones(with);
  step_by_ones(without);
  tg::TensorMap state = with.state_dict();
  EXPECT_TRUE(throws<tg::ValueError>([&] { without.load_state_dict(state); },
                                     {"'state.0.master'", "turn on master_weights"}));
  optim::SGD wide(widened_leaf(x), {.master_weights = true});
  EXPECT_TRUE(throws<tg::ValueError>([&] { wide.load_state_dict(state); }, {"is Float32"}));
  state["state.0.master"] = tg::ones({2});
  EXPECT_TRUE(throws<tg::ValueError>([&] { with.load_state_dict(state); }, {"has shape [2]"}));
  EXPECT_TRUE(has_values(master_of(with), {1 - 0x1p-14}));

  with.load_state_dict(without.state_dict());
  EXPECT_TRUE(has_values(master_of(with), {1}));
  step_by_ones(with);
  EXPECT_TRUE(has_values(master_of(with), {1 - 0x1p-14}));
}

TEST_F(MasterWeights, AResumedRunEndsWithTheSameBits) {
  struct Fit {
    nn::Module model;
    Tensor x = model.register_parameter("x", tg::randn({50}, DType::BFloat16));
    optim::AdamW optimizer{x, {.master_weights = true}};

    void run() {
      for (int step = 0; step < 5; ++step) {
        x.set_grad(tg::randn({50}, x.dtype()));
        optimizer.step();
        tg::copy_(x.detach(), tg::clip(x.detach(), -1, 1));
      }
    }
  };
  const TemporaryFolder folder;
  Fit unbroken, resumed;
  unbroken.run();
  nn::save_checkpoint(folder / "run", unbroken.model, unbroken.optimizer);
  unbroken.run();
  nn::load_checkpoint(folder / "run", resumed.model, resumed.optimizer);
  resumed.run();
  EXPECT_TRUE(is_identical(master_of(resumed.optimizer), master_of(unbroken.optimizer)));
}

}  // namespace
}  // namespace test
