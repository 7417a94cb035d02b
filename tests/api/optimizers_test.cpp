#include "tests/api/released.h"

namespace test {
namespace {

TEST(ReleasedOptimizers, MasterWeights) {
  namespace optim = tg::optim;
  const Tensor x = tg::ones({2}, DType::BFloat16).requires_grad_();
  optim::SGD sgd(x, {.nesterov = false, .master_weights = true});
  optim::Adam adam(x, {.lazy = false, .master_weights = true});
  optim::AdamW adamw(x, {.lazy = false, .master_weights = true});
  optim::Adagrad adagrad(x, {.eps = 1, .master_weights = true});
  tg::sum(x).backward();
  for (optim::Optimizer* optimizer :
       std::vector<optim::Optimizer*>{&sgd, &adam, &adamw, &adagrad}) {
    optimizer->step();
    EXPECT_EQ(optimizer->state_dict().at("state.0.master").dtype(), DType::Float32);
  }
}

struct AveragedOptions {
  double lr = 1;
};

struct Averaged : tg::optim::CustomOptimizer<AveragedOptions> {
  explicit Averaged(const tg::TensorList& parameters)
      : CustomOptimizer("Averaged", parameters, {}) {}

  tg::TensorMap initial_state(const Tensor& x, const AveragedOptions& /*options*/) const override {
    return {{"sum", tg::zeros_like(x)}};
  }

  void update(const Tensor& x, tg::TensorMap& state, const AveragedOptions& options,
              int64_t step) const override {
    state.at("sum") += x.grad();
    x -= options.lr * state.at("sum") / step;
  }
};

TEST(ReleasedOptimizers, CustomOptimizer) {
  const Tensors x = {tg::ones({}).requires_grad_(), tg::ones({}).requires_grad_()};
  Averaged averaged(x[0]);
  averaged.add_param_group(x[1], {.lr = 2});
  (x[0] + x[1]).backward();
  tg::optim::Optimizer& base = averaged;
  base.step();
  base.load_state_dict(base.state_dict());
  EXPECT_EQ(tg::stack(x).to_vector<double>(), (std::vector<double>{0, -1}));
  EXPECT_TRUE(base.state_dict().contains("state.1.sum"));
}

}  // namespace
}  // namespace test
