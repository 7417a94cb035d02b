#include "tests/api/released.h"

namespace test {
namespace {

TEST(ReleasedDefaultDType, IsSetAndRead) {
  const DType before = tg::get_default_dtype();
  tg::set_default_dtype(DType::Float64);
  EXPECT_EQ(tg::zeros({2}).dtype(), DType::Float64);
  tg::set_default_dtype(before);
  EXPECT_EQ(before, DType::Float32);
}

TEST(ReleasedLbfgs, Steps) {
  using tg::optim::LineSearch;
  for (const LineSearch search : {LineSearch::StrongWolfe, LineSearch::None}) {
    const tg::optim::LBFGSOptions options{.lr = 1,
                                          .max_iter = 20,
                                          .max_eval = 25,
                                          .tolerance_grad = 1e-7,
                                          .tolerance_change = 1e-9,
                                          .history_size = 100,
                                          .line_search_fn = search};
    const Tensor x = tg::ones({2}).requires_grad_();
    tg::optim::LBFGS optimizer(x);
    optimizer = tg::optim::LBFGS({x}, options);
    const Tensor first = optimizer.step([&] {
      optimizer.zero_grad();
      Tensor loss = tg::sum(tg::square(x));
      loss.backward();
      return loss;
    });
    EXPECT_EQ(first.item<double>(), 2);
    EXPECT_TRUE(is_close(x, tg::zeros({2}), 1e-6));
    EXPECT_THROW(optimizer.step(), tg::ValueError);
    tg::optim::Optimizer& base = optimizer;
    base.load_state_dict(base.state_dict());
  }
}

}  // namespace
}  // namespace test
