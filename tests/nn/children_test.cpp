#include <tapegrad/tapegrad.h>

#include <memory>

#include "tests/support/expect.h"
#include "tests/support/leaks.h"

namespace test {
namespace {

namespace nn = tg::nn;
using Paths = std::vector<std::string>;

class Children : public LeakChecked {};

nn::Lambda adding(double number) {
  return nn::Lambda([number](const tg::Tensor& x) { return x + number; });
}

struct Classifier : nn::Layer {
  Classifier() { add_module("gate", nn::Identity()); }

  nn::Sequential& body = register_module("body", nn::Sequential(adding(1), adding(10)));
  nn::Linear& head = register_module("head", nn::Linear(2, 3));

  tg::Tensor forward(const tg::Tensor& x) override { return head(get_submodule("gate")(body(x))); }
};

Paths paths_in(const nn::Module& module) {
  Paths paths;
  for (const auto& entry : module.named_modules()) paths.push_back(entry.first);
  return paths;
}

TEST_F(Children, AListAndADictRegisterWhatTheyHold) {
  nn::ModuleList list(nn::Linear(1, 1, {.bias = false}), adding(2));
  nn::ModuleDict& dict = list.append(nn::ModuleDict());
  nn::Linear& inner = dict.insert("z", nn::Linear(1, 1, {.bias = false}));
  dict.insert("a", std::make_shared<nn::Dropout>());
  EXPECT_EQ(paths_in(list), (Paths{"", "0", "1", "2", "2.z", "2.a"}));
  EXPECT_EQ(dict.keys(), (Paths{"z", "a"}));
  EXPECT_TRUE(dict.contains("a") && !dict.contains("b") && dict.size() == 2 && list.size() == 3);
  EXPECT_EQ(&list.get_submodule<nn::Linear>("2.z"), &inner);
  EXPECT_EQ(&list[-1], &dict);
  list.eval();
  EXPECT_FALSE(dict["a"].is_training());

  list.load_state_dict({{"0.weight", tg::tensor({{3.0}})}, {"2.z.weight", tg::tensor({{5.0}})}});
  EXPECT_TRUE(has_values(dict.at("z")(list.at(1)(list.at(0)(tg::ones({1})))), {25}));
}

TEST_F(Children, AListLoopsOverItsModulesAsTheirClass) {
  const nn::ModuleList list(adding(1), adding(10));
  tg::Tensor x = tg::zeros({1});
  for (nn::Lambda& layer : list.as<nn::Lambda>()) x = layer(x);
  EXPECT_TRUE(has_values(x, {11}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { list.as<nn::Linear>(); }, {"'0'", "Lambda", "Linear"}));
  EXPECT_TRUE(throws<tg::IndexError>([&] { list[2]; }, {"ModuleList", "[-2, 2)"}));
  EXPECT_TRUE(throws<tg::ValueError>([] { nn::Lambda(nullptr); }, {"Lambda"}));
}

TEST_F(Children, ASequentialRunsALayerThatIsAddedByName) {
  nn::Sequential net(adding(1));
  static_cast<nn::Module&>(net).add_module("middle", adding(10));
  net.append(adding(100));
  EXPECT_TRUE(throws<tg::ValueError>([&] { net.add_module("list", nn::ModuleList()); }, {"Layer"}));
  EXPECT_EQ(paths_in(net), (Paths{"", "0", "middle", "2"}));
  EXPECT_TRUE(has_values(net(tg::zeros({1})), {111}));
  EXPECT_TRUE(throws<tg::ValueError>([] { nn::ModuleList().add_module("a", nn::ReLU()); }));
}

TEST_F(Children, ASharedModuleIsListedOnce) {
  const auto shared = std::make_shared<Classifier>();
  nn::Sequential net;
  net.append(shared);
  net.append(shared);
  EXPECT_EQ(paths_in(net), (Paths{"", "0", "0.body", "0.body.0", "0.body.1", "0.head", "0.gate"}));
  EXPECT_EQ(net.named_modules()[0].second.get(), &net);
}

TEST_F(Children, AReplacementIsRunSavedAndTrained) {
  Classifier net;
  net.replace_module("head", nn::Linear(2, 1, {.bias = false}));
  net.replace_module("body.0", nn::ReLU());
  net.replace_module("body.1", adding(100));
  net.replace_module("gate", std::make_shared<nn::Lambda>(adding(1000)));
  net.load_state_dict({{"head.weight", tg::tensor({{1.0, 2.0}})}});
  const tg::Tensor y = net(tg::tensor({-1.0, 1.0}));
  EXPECT_TRUE(has_values(y, {1100 + 2 * 1101}));
  y.backward();
  ASSERT_EQ(net.parameters().size(), 1);
  EXPECT_TRUE(has_values(net.parameters()[0].grad(), {1100, 1101}));
}

TEST_F(Children, AReplacementMayWrapTheOldChild) {
  nn::Sequential net(nn::Sequential(adding(1)));
  nn::Sequential wrapper(adding(10));
  wrapper.append(std::dynamic_pointer_cast<nn::Layer>(net.named_children()[0].second));
  net.replace_module("0", std::move(wrapper));
  EXPECT_TRUE(has_values(net(tg::zeros({1})), {11}));
}

TEST_F(Children, ReplacingOneUseOfASharedLayerLeavesTheOther) {
  const auto shared = std::make_shared<nn::Lambda>(adding(1));
  nn::Sequential net;
  net.append(shared);
  net.append(shared);
  net.replace_module("0", adding(10));
  EXPECT_TRUE(has_values(net(tg::zeros({1})), {11}));
}

TEST_F(Children, AReplacementThatWouldNotRunIsRefused) {
  const auto net = std::make_shared<Classifier>();
  const tg::Tensor x = tg::randn({2});
  const tg::Tensor before = (*net)(x);
  const auto refuses = [&](const std::string& path, auto child, const std::string& words) {
    return throws<tg::ValueError>([&] { net->replace_module(path, std::move(child)); },
                                  {"replace_module", words});
  };
  EXPECT_TRUE(refuses("head", nn::Identity(), "add_module"));
  EXPECT_TRUE(refuses("head", std::make_shared<nn::Linear>(2, 3), "by value"));
  EXPECT_TRUE(refuses("body.0", nn::ModuleList(), "no Layer"));
  EXPECT_TRUE(refuses("body.0", net, "own child"));
  EXPECT_TRUE(refuses("gate", std::shared_ptr<nn::ReLU>(), "null"));
  EXPECT_TRUE(refuses("body.7.x", nn::ReLU(), "'body.7'"));
  EXPECT_TRUE(refuses("head.weight", nn::ReLU(), "'head.weight'"));
  EXPECT_TRUE(refuses("", nn::ReLU(), "''"));
  EXPECT_TRUE(is_identical((*net)(x), before));
}

}  // namespace
}  // namespace test
