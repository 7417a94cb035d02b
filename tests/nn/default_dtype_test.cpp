#include "tests/support/default_dtype.h"

#include <tapegrad/tapegrad.h>

#include <atomic>
#include <complex>
#include <thread>

#include "tests/support/array.h"
#include "tests/support/expect.h"

namespace test {
namespace {

class UnderEachDefault : public testing::TestWithParam<DType> {
 protected:
  const DType dtype = GetParam();
  const DefaultDType changed{dtype};
};

INSTANTIATE_TEST_SUITE_P(, UnderEachDefault,
                         testing::Values(DType::Float16, DType::BFloat16, DType::Float32,
                                         DType::Float64),
                         testing::PrintToStringParamName());

TEST_P(UnderEachDefault, LiteralsAndFactoriesHaveIt) {
  tg::Generator generator;
  for (const Tensor& x :
       {tg::tensor(0.5), tg::tensor({1, 0.5F}), tg::tensor({}), tg::full({2}, 0.5), tg::arange(1.5),
        tg::linspace(0, 1, 3), tg::empty({2}), tg::zeros({2}), tg::ones({2}), tg::eye(2),
        tg::eye(2, 3), tg::rand({2}), tg::rand({2}, generator), tg::randn({2}),
        tg::randn({2}, generator), tg::bernoulli({2}, 0.5), tg::bernoulli({2}, 0.5, generator),
        tg::one_hot(tg::arange(2), 2)}) {
    EXPECT_EQ(x.dtype(), dtype) << x;
  }
  EXPECT_EQ(tg::tensor({1, 2}).dtype(), DType::Int64);
  EXPECT_EQ(tg::from_vector(std::vector{1.F}).dtype(), DType::Float32);
}

TEST_P(UnderEachDefault, ComplexLiteralsFollowIt) {
  const std::complex<double> i(0, 1);
  const DType expected = dtype == DType::Float64 ? DType::Complex128 : DType::Complex64;
  for (const Tensor& x :
       {tg::tensor({0.5, i}), tg::full({2}, i), tg::linspace(0, i, 3), tg::arange(2) * i}) {
    EXPECT_EQ(x.dtype(), expected) << x;
  }
  EXPECT_EQ((tg::ones({2}, DType::Float32) * i).dtype(), DType::Complex64);
}

TEST_P(UnderEachDefault, FloatingOpsOnIntegersGiveIt) {
  const Tensor n = tg::arange(3);
  for (const Tensor& x : {n / 2, n * 0.5, tg::where(n == 1, 0.5, n / 2), tg::clip(n / 2, 0, 1)}) {
    EXPECT_TRUE(is_identical(x, tg::tensor({0, 0.5, 1}, dtype)));
  }
  EXPECT_EQ(tg::exp(n).dtype(), dtype);
  EXPECT_EQ((tg::ones({}, DType::Float32) * 0.5).dtype(), DType::Float32);
}

TEST_P(UnderEachDefault, PrintingNamesEveryOtherDType) {
  for (const DType other : {DType::Float16, DType::Float32, DType::Float64}) {
    EXPECT_EQ(tg::to_string(tg::ones({1}, other)).find("dtype") == std::string::npos,
              other == dtype);
  }
  EXPECT_EQ(tg::to_string(tg::ones({1}, DType::Complex128)).find("dtype") == std::string::npos,
            dtype == DType::Float64);
}

TEST_P(UnderEachDefault, NewLayersHaveIt) {
  namespace nn = tg::nn;
  const auto check = [&](const nn::Module& layer) {
    for (const auto& [name, x] : layer.state_dict()) {
      EXPECT_EQ(x.dtype(), name == "num_batches_tracked" ? DType::Int64 : dtype) << name;
    }
  };
  check(nn::Linear(2, 3));
  check(nn::Embedding(2, 3));
  check(nn::EmbeddingBag(2, 3));
  check(nn::Conv2d(2, 3, 1));
  check(nn::LayerNorm(Shape{2}));
  check(nn::BatchNorm2d(2));
  check(nn::MultiheadAttention(4, 2));
  check(nn::LSTM(2, 3));
  check(nn::GRU(2, 3));
}

TEST_P(UnderEachDefault, AModelOfAnotherDTypeTrainsAsBefore) {
  namespace nn = tg::nn;
  const auto trained = [](DType while_training) {
    const DefaultDType usual(DType::Float32);
    tg::manual_seed(1);
    nn::Sequential model(nn::Linear(3, 4), nn::BatchNorm1d(4), nn::GELU(), nn::Dropout(0.3),
                         nn::Linear(4, 3));
    const Tensor x = tg::randn({5, 3});
    const Tensor labels = tg::randint(0, 3, {5});
    const Tensor mask = x > 0;
    const DefaultDType other(while_training);
    tg::optim::Adam optimizer(model.parameters());
    const Tensor y = model(x);
    const Tensor loss = tg::cross_entropy(y, labels, {.label_smoothing = 0.1}) +
                        nn::nll_loss(y, labels) + nn::huber_loss(y, mask) + nn::mse_loss(y, mask) +
                        nn::binary_cross_entropy_with_logits(y, mask) +
                        nn::binary_cross_entropy(tg::sigmoid(y), mask) + nn::kl_div(y, mask);
    loss.backward();
    tg::optim::clip_grad_norm_(model.parameters(), 0.1);
    optimizer.step();
    return std::vector{loss.detach(), model.parameters()[0].grad(), model.parameters()[0]};
  };
  const std::vector<Tensor> expected = trained(DType::Float32);
  for (size_t i = 0; const Tensor& x : trained(dtype)) EXPECT_TRUE(is_identical(x, expected[i++]));
}

TEST(TheDefaultDType, IsNeverAnythingButFloating) {
  for (const DType dtype : {DType::Bool, DType::Int64, DType::Complex64, DType{99}}) {
    EXPECT_TRUE(throws<tg::DTypeError>([&] { tg::set_default_dtype(dtype); },
                                       {"set_default_dtype", tg::dtype_name(dtype), "Float64"}));
    EXPECT_EQ(tg::get_default_dtype(), DType::Float32);
  }
}

TEST(TheDefaultDType, KeepsEveryDigitOfALiteral) {
  const DefaultDType wide(DType::Float64);
  EXPECT_EQ(tg::tensor(0.1).item<double>(), 0.1);
  EXPECT_EQ((tg::tensor(1) / 3).item<double>(), 1.0 / 3);
  EXPECT_EQ((tg::tensor(16777217) * 0.1).item<double>(), 16777217 * 0.1);
  EXPECT_EQ(tg::mean(tg::tensor({0, 0, 1})).item<double>(), 1.0 / 3);
}

tg::FusedFunction times_a_third_of() {
  return tg::fuse([](const std::vector<Tensor>& in) { return in[0] * (in[1] / 3); });
}

TEST(TheDefaultDType, IsFollowedByAFusedFunction) {
  const tg::FusedFunction f = times_a_third_of();
  const Tensor n = tg::arange(4);
  for (const DType dtype : {DType::Float32, DType::Float64, DType::Float16, DType::Float32}) {
    const DefaultDType changed(dtype);
    EXPECT_TRUE(is_identical(f({n, n}), n * (n / 3)));
  }
}

TEST(TheDefaultDType, OfAFusedCallHoldsForItsBackward) {
  for (const bool create_graph : {false, true}) {
    const Tensor x = tg::ones({2}, DType::Float64).requires_grad_();
    const Tensor y = [&] {
      const DefaultDType wide(DType::Float64);
      return tg::sum(times_a_third_of()({x, tg::tensor({1, 2})}));
    }();
    EXPECT_TRUE(has_values(tg::grad(y, x, {.create_graph = create_graph})[0], {1. / 3, 2. / 3}));
  }
}

TEST(TheDefaultDType, IsSharedByThreadsAndMayChangeUnderThem) {
  const DefaultDType wide(DType::Float64);
  std::thread([] { EXPECT_EQ(tg::ones({1}).dtype(), DType::Float64); }).join();
  const tg::FusedFunction f = times_a_third_of();
  std::atomic<bool> done = false;
  std::thread changer([&] {
    for (int i = 0; !done; ++i) tg::set_default_dtype(i % 2 == 0 ? DType::Float32 : DType::Float64);
  });
  for (int64_t size = 1; size < 200; ++size) f({tg::arange(size), tg::arange(size)});
  done = true;
  changer.join();
  tg::set_default_dtype(DType::Float64);
  for (int64_t size = 1; size < 200; ++size) {
    const Tensor n = tg::arange(size);
    ASSERT_TRUE(is_identical(f({n, n}), n * (n / 3)));
  }
}

}  // namespace
}  // namespace test
