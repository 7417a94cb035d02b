#include <tapegrad/tapegrad.h>

#include <filesystem>

#include "tests/support/expect.h"
#include "tests/support/files.h"

namespace test {
namespace {

class Shards : public testing::Test {
 protected:
  Shards() {
    tg::save_safetensors(folder_ / "1.safetensors", {{"weight", weight_}, {"unlisted", bias_}},
                         {.metadata = {{"format", "pt"}}});
    tg::save_safetensors(folder_ / "2.safetensors", {{"bias", bias_}});
  }

  tg::SafetensorsReader open(const std::string& index) const {
    return tg::SafetensorsReader(folder_.write("model.index.json", index));
  }

  TemporaryFolder folder_;
  tg::Tensor weight_ = tg::randn({2, 3});
  tg::Tensor bias_ = tg::randn({2}, tg::DType::BFloat16);
  std::string index_ = R"({"metadata": {"total_size": 28, "by": "é", "more": []},
      "weight_map": {"weight": "1.safetensors", "bias": "2.safetensors"}})";
};

TEST_F(Shards, ReadAsOneFile) {
  for (const char* start : {"", "\xEF\xBB\xBF", "\r\n          "}) {
    const tg::SafetensorsReader reader = open(start + index_);
    EXPECT_EQ(reader.names(), (std::vector<std::string>{"bias", "weight"}));
    EXPECT_EQ(reader.shape("weight"), (tg::Shape{2, 3}));
    EXPECT_EQ(reader.dtype("bias"), tg::DType::BFloat16);
    EXPECT_TRUE(is_identical(reader.read("bias"), bias_));
    EXPECT_EQ(reader.metadata(),
              (tg::Metadata{{"by", "é"}, {"format", "pt"}, {"total_size", "28"}}));
    tg::nn::Linear layer(3, 2);
    layer.load_state_dict(reader);
    EXPECT_TRUE(is_identical(layer.weight, weight_));
  }
}

TEST_F(Shards, AreToldByContent) {
  // A header of this length starts with a brace.
  const std::string header = "{}" + std::string('{' - 2, ' ');
  const std::string path = folder_.write("a.json", std::string("{\0\0\0\0\0\0\0", 8) + header);
  EXPECT_TRUE(tg::SafetensorsReader(path).names().empty());
  EXPECT_TRUE(throws<tg::FileError>([&] { tg::load_safetensors(folder_.write("index", index_)); },
                                    {"use SafetensorsReader"}));
}

TEST_F(Shards, AFaultNamesTheFile) {
  const auto refuses = [&](const std::string& index, const std::string& words) {
    return throws<tg::FileError>([&] { open(index); }, {"model.index.json", words});
  };
  const auto placing_bias_in = [](const std::string& file) {
    return R"({"weight_map": {"bias": )" + file + "}}";
  };
  EXPECT_TRUE(refuses(index_.substr(0, 70), "line 2"));
  EXPECT_TRUE(refuses(R"({"n_layer": 6})", "weight_map"));
  EXPECT_TRUE(refuses(R"({"weight_map": ["2.safetensors"]})", "weight_map"));
  EXPECT_TRUE(refuses(placing_bias_in("2"), "'bias' needs the name of a file"));
  EXPECT_TRUE(refuses(placing_bias_in(R"("3.safetensors")"), "3.safetensors: cannot open"));
  EXPECT_TRUE(refuses(placing_bias_in(R"("1.safetensors")"), "1.safetensors, which lacks it"));
  EXPECT_TRUE(refuses(placing_bias_in(R"("model.index.json")"), "not a safetensors file"));
  EXPECT_TRUE(refuses(placing_bias_in('"' + folder_ / "2.safetensors" + '"'), "index's folder"));
  EXPECT_TRUE(refuses(placing_bias_in(R"("a/../../2.safetensors")"), "index's folder"));
  std::filesystem::resize_file(folder_ / "2.safetensors", 20);
  EXPECT_TRUE(refuses(index_, "2.safetensors: cut off"));
}

}  // namespace
}  // namespace test
