#include <tapegrad/tapegrad.h>

#include <cmath>
#include <filesystem>

#include "tests/support/expect.h"
#include "tests/support/files.h"
#include "tests/support/leaks.h"
#include "tests/support/peak_memory.h"

namespace test {
namespace {

namespace nn = tg::nn;
using Keys = std::vector<std::string>;

/// Each test runs on a map and on both readers.
class Loading : public LeakChecked, public testing::WithParamInterface<std::string> {
 protected:
  nn::LoadResult load(nn::Module& module, const tg::TensorMap& state,
                      const nn::LoadOptions& options = {}) {
    const std::string path = folder_ / "state";
    if (GetParam() == "npz") tg::save_npz(path, state);
    if (GetParam() == "safetensors") tg::save_safetensors(path, state);
    nn::LoadResult result;
    peak_ = peak_bytes_of([&] {
      result = GetParam() == "map"   ? module.load_state_dict(state, options)
               : GetParam() == "npz" ? module.load_state_dict(tg::NpzReader(path), options)
                                     : module.load_state_dict(tg::SafetensorsReader(path), options);
    });
    return result;
  }

  TemporaryFolder folder_;
  int64_t peak_ = 0;
};

INSTANTIATE_TEST_SUITE_P(From, Loading, testing::Values("map", "safetensors", "npz"),
                         [](const auto& info) { return info.param; });

nn::Module holding(const nn::NamedTensors& tensors) {
  nn::Module module;
  for (const auto& [name, x] : tensors) module.register_buffer(name, x);
  return module;
}

TEST_P(Loading, ListsWhatIsMissingAndUnexpected) {
  const tg::Tensor x = tg::zeros({3}), one = tg::ones({});
  nn::Module module = holding({{"a", x[0]}, {"c", x[1]}, {"b", x[2]}});
  const tg::TensorMap state = {{"net.a", one}, {"net.extra", one}, {"other", one}};
  EXPECT_TRUE(throws<tg::ValueError>([&] { load(module, state, {.prefix = "net."}); },
                                     {"'c' is missing", "'extra' is not expected"}));
  EXPECT_TRUE(has_values(x, {0, 0, 0}));
  const auto [missing, unexpected] = load(module, state, {.strict = false, .prefix = "net."});
  EXPECT_EQ(missing, (Keys{"c", "b"}));
  EXPECT_EQ(unexpected, (Keys{"extra", "other"}));
  EXPECT_TRUE(has_values(x, {1, 0, 0}));

  load(module, {{"net.a", 2 * one}, {"b", 3 * one}, {"net.c", 4 * one}}, {.prefix = "net."});
  EXPECT_TRUE(has_values(x, {2, 4, 3}));
}

TEST_P(Loading, APrefixPicksOneOfTwoModels) {
  const tg::Tensor x = tg::zeros({});
  nn::Module module = holding({{"w", x}});
  const tg::TensorMap state = {{"w", tg::tensor(1.0)}, {"ema.w", tg::tensor(2.0)}};
  EXPECT_EQ(load(module, state, {.strict = false, .prefix = "ema."}).unexpected, Keys{"w"});
  EXPECT_TRUE(has_values(x, {2}));
}

TEST_P(Loading, AFailedCheckChangesNothingEvenIfNotStrict) {
  const tg::Tensor x = tg::zeros({2}), one = tg::ones({2});
  nn::Module module = holding({{"a", x},
                               {"b", tg::zeros({2}, tg::DType::Int64)},
                               {"c", tg::broadcast_to(tg::zeros({}), {2})}});
  const auto refuses = [&](const std::string& name, const tg::Tensor& values, const char* words) {
    return throws<tg::ValueError>(
        [&] {
          load(module, {{"a", one}, {name, values}}, {.strict = false});
        },
        {"load_state_dict", words});
  };
  EXPECT_TRUE(refuses("b", tg::arange(3), "has shape [3]"));
  EXPECT_TRUE(refuses("b", one, "does not fit Int64"));
  EXPECT_TRUE(refuses("c", one, "overlaps itself"));
  EXPECT_TRUE(has_values(x, {0, 0}));
}

TEST_P(Loading, ATiedTensorNeedsOneOfItsNames) {
  const tg::Tensor table = tg::zeros({2, 2}), values = tg::tensor({{1.0, 2.0}, {3.0, 4.0}});
  nn::Module module = holding({{"first", table},
                               {"same", table},
                               {"turned", tg::transpose(table)},
                               {"top", table[0]},
                               {"bottom", table[1]}});
  EXPECT_EQ(load(module, {{"same", values}}).missing, Keys{});
  EXPECT_TRUE(has_values(table, {1, 2, 3, 4}));
  load(module, {{"turned", values}});
  EXPECT_TRUE(has_values(table, {1, 3, 2, 4}));
  load(module, {{"top", values[1]}, {"bottom", values[0]}});
  EXPECT_TRUE(has_values(table, {3, 4, 1, 2}));
  EXPECT_EQ(load(module, {{"top", values[0]}}, {.strict = false}).missing,
            (Keys{"first", "same", "turned", "bottom"}));
}

TEST_P(Loading, TiedEntriesMustAgreeInEveryElement) {
  const tg::Tensor table = tg::zeros({300, 400});
  nn::Module module = holding({{"a", table}, {"b", table}, {"c", tg::transpose(table)}});
  const tg::Tensor values = tg::randn({300, 400});
  values.at({200, 7}) = std::nan("");
  const tg::Tensor other = values.clone();
  other.at({-1, -1}) = 1e9;
  for (const auto& entry : nn::NamedTensors{{"b", other}, {"c", tg::transpose(other)}}) {
    EXPECT_TRUE(throws<tg::ValueError>(
        [&] {
          load(module, {{"a", values}, entry});
        },
        {"'a' and '" + entry.first + "' are tied"}));
  }
  EXPECT_FALSE(tg::any(table).item<bool>());
  load(module, {{"a", values}, {"b", values.to(tg::DType::Float64)}, {"c", tg::transpose(values)}});
  EXPECT_TRUE(is_identical(table, values));
}

TEST_P(Loading, FillsAnyLayoutAndDtype) {
  for (const tg::Shape& shape : {tg::Shape{}, tg::Shape{0, 5}, tg::Shape{100003},
                                 tg::Shape{3, 40001}, tg::Shape{2, 3, 701, 53}}) {
    const tg::Tensor values = tg::randn(shape, tg::DType::Float64);
    const tg::Tensor turned = tg::transpose(tg::zeros(tg::transpose(values).shape()));
    const tg::Tensor flipped = tg::flip(tg::zeros(shape, tg::DType::BFloat16));
    nn::Module module = holding({{"turned", turned}, {"flipped", flipped}});
    load(module, {{"turned", values}, {"flipped", values}});
    EXPECT_TRUE(is_identical(turned, values.to(tg::DType::Float32)));
    EXPECT_TRUE(is_identical(flipped, values.to(tg::DType::BFloat16)));
  }
}

TEST_P(Loading, TakesNextToNoMemory) {
  constexpr int64_t kTensorBytes = 4 << 20;
  const tg::Tensor values = tg::randn({1024, 1024});
  const tg::Tensor flat = tg::zeros({3, 1024, 1024}, tg::DType::BFloat16);
  nn::Module module = holding({{"a", flat[0]}, {"b", flat[1]}, {"c", flat[2]}, {"tied", flat[2]}});
  load(module, {{"a", values}, {"b", values}, {"c", values}});
  EXPECT_LT(peak_, (GetParam() == "npz" ? kTensorBytes : 0) + kTensorBytes / 8);
  load(module, {{"a", values}, {"b", values}, {"c", values}, {"tied", values}});
  EXPECT_LT(peak_, (GetParam() == "npz" ? 2 * kTensorBytes : 0) + kTensorBytes / 8);
}

TEST_P(Loading, IsAWriteThatBackwardSees) {
  nn::Linear layer(2, 2);
  const tg::Tensor loss = tg::sum(layer.weight * layer.weight);
  load(layer, {{"bias", tg::ones({2})}}, {.strict = false});
  loss.backward({.retain_graph = true});
  load(layer, nn::Linear(2, 2).state_dict());
  EXPECT_TRUE(throws<tg::AutogradError>([&] { loss.backward(); }, {"loading_test.cpp"}));
}

TEST_P(Loading, LeavesOutABufferThatIsNotPersistent) {
  nn::Linear layer(2, 2);
  const tg::Tensor mask = layer.register_buffer("mask", tg::ones({2}), {.persistent = false});
  layer.to(tg::DType::Float64);
  EXPECT_EQ(mask.dtype(), tg::DType::Float64);
  EXPECT_EQ(layer.named_buffers().size(), 1);
  tg::TensorMap state = layer.state_dict();
  EXPECT_FALSE(state.contains("mask"));
  load(layer, state);
  state["mask"] = tg::zeros({2});
  EXPECT_EQ(load(layer, state, {.strict = false}).unexpected, Keys{"mask"});
  EXPECT_TRUE(has_values(mask, {1, 1}));
}

TEST(LoadingFromAFile, AReadErrorSaysThatTheModuleIsPartlyLoaded) {
  const TemporaryFolder folder;
  const std::string path = folder / "weights";
  tg::save_safetensors(path, {{"a", tg::ones({2})}, {"b", tg::ones({100000})}});
  const tg::SafetensorsReader reader(path);
  std::filesystem::resize_file(path, std::filesystem::file_size(path) - 4);

  nn::Module module;
  const tg::Tensor a = module.register_parameter("a", tg::zeros({2}));
  const tg::Tensor b = module.register_parameter("b", tg::zeros({100000}));
  const tg::Tensor loss = tg::sum(b * b);
  EXPECT_TRUE(throws<tg::FileError>([&] { module.load_state_dict(reader); },
                                    {path, "cut off", "partly loaded", "'b'"}));
  EXPECT_TRUE(has_values(a, {1, 1}));
  EXPECT_TRUE(throws<tg::AutogradError>([&] { loss.backward(); }));
}

}  // namespace
}  // namespace test
