#include <tapegrad/tapegrad.h>

#include <cstdint>
#include <string>

#include "tests/growth/instructions.h"
#include "tests/support/array.h"

namespace test {
namespace {

TEST_F(Instructions, RegisteringIsLinear) {
  const auto register_each_kind = [](int64_t count) {
    const tg::Tensor parameter = tg::ones({1}), buffer = tg::ones({1});
    tg::nn::Module module;
    for (int64_t i = 0; i < count; ++i) {
      module.register_parameter("p" + std::to_string(i), parameter);
      module.register_buffer("b" + std::to_string(i), buffer);
      module.register_module("m" + std::to_string(i), tg::nn::ReLU());
    }
  };
  EXPECT_TRUE(grows_linearly(register_each_kind, 300));
}

TEST_F(Instructions, AppendingLayersIsLinear) {
  const auto append = [](int64_t count) {
    tg::nn::Sequential layers;
    for (int64_t i = 0; i < count; ++i) layers.append(tg::nn::ReLU());
  };
  EXPECT_TRUE(grows_linearly(append, 2000));
}

template <class Optimizer>
void add_groups(int64_t count) {
  Optimizer optimizer(tg::ones({1}), {});
  for (int64_t i = 0; i < count; ++i) optimizer.add_param_group(tg::ones({1}), {});
}

TEST_F(Instructions, AddingParameterGroupsIsLinear) {
  EXPECT_TRUE(grows_linearly(add_groups<tg::optim::SGD>, 500));
  EXPECT_TRUE(grows_linearly(add_groups<tg::optim::Adam>, 500));
  EXPECT_TRUE(grows_linearly(add_groups<tg::optim::AdamW>, 500));
  EXPECT_TRUE(grows_linearly(add_groups<tg::optim::Adagrad>, 500));
}

}  // namespace
}  // namespace test
