#include "tests/api/released.h"

namespace test {
namespace {

TEST(ReleasedModels, Containers) {
  namespace nn = tg::nn;
  nn::ModuleList list{nn::Identity(), nn::Lambda([](const Tensor& x) { return -x; })};
  nn::ModuleDict& dict = list.append(nn::ModuleDict());
  const nn::Linear& dense = dict.insert("dense", nn::Linear(2, 2));
  dict.add_module("shared", std::make_shared<nn::ReLU>());
  EXPECT_TRUE(&dict["dense"] == &dense && &dict.at<nn::Linear>("dense") == &dense);
  EXPECT_TRUE(dict.contains("shared") && dict.keys().size() == 2 && dict.size() == 2);
  EXPECT_TRUE(&list[2] == &list.at<nn::ModuleDict>(2) && list.size() == 3);
  EXPECT_TRUE(list.as<nn::Module>().size() == 3 && list.named_modules().size() == 6);

  nn::Tanh& by_value = list.replace_module("2.shared", nn::Tanh());
  nn::Tanh& by_pointer = list.replace_module("0", std::make_shared<nn::Tanh>());
  const Tensor x = tg::ones({2});
  expect_all_shaped({2}, {by_value(x), by_pointer(x), list.at(1)(x), dict.at("dense")(x),
                          list.get_submodule("2.dense")(x)});
}

TEST(ReleasedModels, Loading) {
  namespace nn = tg::nn;
  nn::Linear layer(2, 2);
  layer.register_buffer("mask", tg::ones({2}), nn::BufferOptions{.persistent = false});
  const tg::TensorMap state = layer.state_dict();
  const TemporaryFolder folder;
  tg::save_safetensors(folder / "a", state);
  tg::save_npz(folder / "b", state);
  const nn::LoadOptions options{.strict = false, .prefix = "model."};
  for (const nn::LoadResult& result :
       {layer.load_state_dict(state, options), layer.load_state_dict(state, {}),
        layer.load_state_dict(tg::SafetensorsReader(folder / "a")),
        layer.load_state_dict(tg::NpzReader(folder / "b"), options, tg::CallSite::here())}) {
    EXPECT_TRUE(result.missing.empty() && result.unexpected.empty());
  }
  layer.load_state_dict(state, {"file", 1});
  void (nn::Module::*load)(const tg::TensorMap&, tg::CallSite) = &nn::Module::load_state_dict;
  (layer.*load)(state, {});
}

}  // namespace
}  // namespace test
