// What a training loop has around its model: batches, checkpoints and the progress bar.

#include <tapegrad/tapegrad.h>

#include <sstream>

#include "tests/support/array.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"
#include "tests/support/leaks.h"

namespace test {
namespace {

namespace nn = tg::nn;
namespace optim = tg::optim;

TEST(Batches, DealEachPositionOnceAnEpochInANewOrder) {
  nn::Batches batches(50, 8, {.seed = 3});
  const tg::GeneratorState random_state = tg::default_generator().state();
  ASSERT_EQ(batches.size(), 7);
  const Tensor first = tg::concat(batches.epoch(0));
  const Tensor second = tg::concat(batches.epoch(1));
  EXPECT_TRUE(is_identical(first[tg::argsort(first)], tg::arange(50)));
  EXPECT_TRUE(is_identical(second[tg::argsort(second)], tg::arange(50)));
  EXPECT_FALSE(tg::array_equal(first, second));
  EXPECT_FALSE(tg::array_equal(first, tg::concat(nn::Batches(50, 8, {.seed = 4}).epoch(0))));
  EXPECT_TRUE(is_identical(nn::Batches(50, 8, {.seed = 3}).at(13), second[tg::Slice(48, 50)]));
  tg::fill_(batches.at(0), 0);
  EXPECT_TRUE(is_identical(batches.at(0), first[tg::Slice(0, 8)]));
  EXPECT_EQ(tg::default_generator().state(), random_state);

  nn::Batches in_order(5, 2, {.shuffle = false, .drop_last = true});
  EXPECT_TRUE(has_values(tg::concat(in_order.epoch(7)), {0, 1, 2, 3}));
}

TEST(Batches, SharesMakeUpTheWholeBatch) {
  nn::Batches whole(18, 8);
  for (const int64_t step : {0, 1}) {
    std::vector<Tensor> shares;
    for (int64_t rank = 0; rank < 3; ++rank) {
      nn::Batches batches(18, 8, {.rank = rank, .world_size = 3});
      EXPECT_EQ(batches.size(), 2);
      EXPECT_EQ(batches.weight(step), rank < 2 ? 9.0 / 8 : 6.0 / 8);
      shares.push_back(batches.at(step));
    }
    EXPECT_TRUE(is_identical(tg::concat(shares), whole.at(step)));
  }
}

TEST(Batches, RefuseBadArguments) {
  EXPECT_TRUE(throws<tg::ShapeError>([] { nn::Batches(5, 0); }, {"batch_size is 0"}));
  EXPECT_TRUE(throws<tg::ShapeError>([] { nn::Batches(5, 8, {.drop_last = true}); }, {"count"}));
  EXPECT_TRUE(throws<tg::ValueError>([] { nn::Batches(5, 2, {.rank = 1}); }, {"rank is 1"}));
  EXPECT_TRUE(throws<tg::IndexError>([] { nn::Batches(5, 2).at(-1); }, {"step is -1"}));
}

class Checkpoints : public LeakChecked {
 protected:
  TemporaryFolder folder_;
  std::string path_ = folder_ / "run.safetensors";
};

/// Has every kind of state: buffers, moments, a schedule, shuffling and random draws.
struct Training {
  nn::Sequential model{nn::Embedding(3000, 8), nn::BatchNorm(8), nn::Dropout(), nn::Linear(8, 3)};
  optim::AdamW optimizer{model[0].parameters(), {.lr = 0.1, .lazy = true}};
  nn::Batches batches{40, 16};

  Training() { optimizer.add_param_group(model[3].parameters(), {.lr = 0.01}); }

  void run(int64_t first, int64_t last) {
    for (int64_t step = first; step < last; ++step) {
      const Tensor ids = batches.at(step);
      model.zero_grad();
      tg::cross_entropy(model(ids), tg::clip(ids, 10, 12) - 10).backward();
      optimizer.step();
      optimizer.set_lr_factor(optim::cosine_schedule(step, 10));
    }
  }

  std::string bytes(const TemporaryFolder& folder) const {
    nn::save_checkpoint(folder / "state", model, optimizer);
    return read_file(folder / "state");
  }
};

TEST_F(Checkpoints, AResumedRunEndsWithTheSameBits) {
  tg::manual_seed(5);
  Training unbroken;
  unbroken.run(0, 10);
  const std::string expected = unbroken.bytes(folder_);
  for (const int64_t stop : {0, 4}) {
    tg::manual_seed(5);
    Training stopped;
    stopped.run(0, stop);
    nn::save_checkpoint(path_, stopped.model, stopped.optimizer, {{"step", stop}});

    tg::manual_seed(6);
    Training resumed;
    resumed.run(0, 1);
    const ThreadCount threads(3);
    resumed.run(nn::load_checkpoint(path_, resumed.model, resumed.optimizer).at("step"), 10);
    EXPECT_TRUE(resumed.bytes(folder_) == expected) << "stopped at " << stop;
  }
}

TEST_F(Checkpoints, KeepEveryFloatingDType) {
  for (const DType dtype : {DType::BFloat16, DType::Float64, DType::Complex128}) {
    nn::Module models[2];
    const Tensor x = models[0].register_parameter("x", tg::randn({2, 3}, dtype));
    const Tensor y = models[1].register_parameter("x", tg::zeros({2, 3}, dtype));
    optim::Adam optimizers[] = {optim::Adam(x), optim::Adam(y)};
    x.set_grad(tg::randn({2, 3}, dtype));
    optimizers[0].step();
    nn::save_checkpoint(path_, models[0], optimizers[0]);
    nn::load_checkpoint(path_, models[1], optimizers[1]);
    EXPECT_TRUE(is_identical(y, x));
    EXPECT_TRUE(is_identical(optimizers[1].state_dict().at("state.0.exp_avg"),
                             optimizers[0].state_dict().at("state.0.exp_avg")));
  }
}

TEST_F(Checkpoints, LoadingTheModelAloneLeavesTheGenerator) {
  const Training saved;
  nn::save_checkpoint(path_, saved.model, saved.optimizer, {{"best", -7}});
  Training other;
  const tg::GeneratorState random_state = tg::default_generator().state();
  EXPECT_EQ(nn::load_checkpoint(path_, other.model), (nn::Counters{{"best", -7}}));
  EXPECT_TRUE(is_identical(other.model.parameters()[0], saved.model.parameters()[0]));
  EXPECT_EQ(tg::default_generator().state(), random_state);
}

TEST_F(Checkpoints, ABadFileIsNamedAndChangesNothing) {
  Training saved;
  saved.run(0, 2);
  const std::string whole = saved.bytes(folder_);
  const tg::SafetensorsFile good = tg::load_safetensors_with_metadata(folder_ / "state");
  Training target;
  const std::string before = target.bytes(folder_);
  const auto expect_refused = [&](const std::string& cause) {
    EXPECT_TRUE(throws<tg::FileError>(
        [&] { nn::load_checkpoint(path_, target.model, target.optimizer); }, {path_, cause}));
    EXPECT_TRUE(target.bytes(folder_) == before) << cause;
  };
  const auto expect_edit_refused = [&](void (*edit)(tg::SafetensorsFile&), const char* cause) {
    tg::SafetensorsFile file = good;
    edit(file);
    tg::save_safetensors(path_, file.tensors, {.metadata = file.metadata});
    expect_refused(cause);
  };
  expect_refused("No such file");
  folder_.write("run.safetensors", whole.substr(0, whole.size() - 1));
  expect_refused("cut off");
  expect_edit_refused([](auto& f) { f.metadata.clear(); }, "not a checkpoint");
  expect_edit_refused([](auto& f) { f.metadata["tapegrad.checkpoint"] = "3"; }, "version 3");
  expect_edit_refused([](auto& f) { f.metadata["optimizer.kind"] = "Adam"; },
                      "of Adam, but the optimizer is AdamW; resume with Adam");
  expect_edit_refused([](auto& f) { f.metadata["counter.step"] = "1.5"; }, "'counter.step'");
  expect_edit_refused([](auto& f) { f.metadata.erase("random.seed"); }, "'random.seed'");
  expect_edit_refused([](auto& f) { f.metadata["complex128.model.3.bias"] = "pairs"; }, "complex");
  expect_edit_refused([](auto& f) { f.tensors.erase("model.3.bias"); }, "'3.bias' is missing");
  expect_edit_refused([](auto& f) { f.tensors.erase("optimizer.state.2.exp_avg"); }, "exp_avg");
}

// Never rewrite this file: it stands for the checkpoints that users already have.
TEST_F(Checkpoints, FormatVersion1StaysReadable) {
  nn::Sequential model(nn::Linear(2, 1), nn::BatchNorm(1, {.affine = false}));
  const Tensor phase = model.register_buffer("phase", tg::zeros({1}, DType::Complex128));
  optim::Adam adam(model.parameters(), {.betas = {0.5, 0.75}, .eps = 0});
  const nn::Counters counters =
      nn::load_checkpoint(FIXTURES "/checkpoint_v1.safetensors", model, adam);
  EXPECT_EQ(counters, (nn::Counters{{"epoch", 3}, {"step", 1}}));
  EXPECT_EQ(tg::default_generator().state(), (tg::GeneratorState{UINT64_MAX, 12}));
  EXPECT_EQ(phase.item<std::complex<double>>(), std::complex<double>(3, -4));
  const tg::TensorMap state = model.state_dict();
  EXPECT_TRUE(has_values(state.at("0.weight"), {1.5, -2}));
  EXPECT_TRUE(has_values(state.at("0.bias"), {0.25}));
  EXPECT_TRUE(has_values(state.at("1.running_mean"), {0.5}));
  EXPECT_TRUE(has_values(state.at("1.running_var"), {4}));
  EXPECT_TRUE(has_values(state.at("1.num_batches_tracked"), {7}));

  nn::save_checkpoint(path_, model, adam, counters);
  const auto written = tg::load_safetensors_with_metadata(path_);
  auto kept = tg::load_safetensors_with_metadata(FIXTURES "/checkpoint_v1.safetensors");
  EXPECT_TRUE(kept.metadata.emplace("optimizer.kind", "Adam").second);
  EXPECT_EQ(written.metadata, kept.metadata);
  EXPECT_EQ(written.tensors.size(), kept.tensors.size());
  for (const auto& [name, x] : kept.tensors) EXPECT_TRUE(is_identical(written.tensors.at(name), x));

  // The weight's moments are those of one step with this gradient, so a second step moves it by
  // the rate, 0.5, times the factor, 0.25.
  model.parameters()[0].set_grad(tg::tensor({{2.0, -4.0}}));
  adam.step();
  EXPECT_TRUE(is_close(state.at("0.weight"), tg::tensor({{1.375, -1.875}}), 1e-6));
}

// Nor this one. It was saved after one step from 1, with a gradient of {1, -2}.
TEST_F(Checkpoints, FormatVersion2StaysReadable) {
  const std::string fixture = FIXTURES "/checkpoint_v2.safetensors";
  nn::Module model;
  const Tensor x = model.register_parameter("x", tg::zeros({2}, DType::BFloat16));
  optim::SGD sgd(x, {.momentum = 0.5, .master_weights = true});
  const nn::Counters counters = nn::load_checkpoint(fixture, model, sgd);
  EXPECT_TRUE(has_values(x, {1, 1}));
  nn::save_checkpoint(path_, model, sgd, counters);
  EXPECT_TRUE(read_file(path_) == read_file(fixture));
  EXPECT_EQ(tg::load_safetensors_with_metadata(path_).metadata["tapegrad.checkpoint"], "2");

  // The rate is 2^-12, and the first two steps count the gradient 1 and 1.5 times.
  x.set_grad(tg::tensor({1.0, -2.0}, x.dtype()));
  sgd.step();
  EXPECT_TRUE(has_values(sgd.state_dict().at("state.0.master"), {1 - 0x2.8p-12, 1 + 0x5p-12}));
}

/// What a bar writes, with each time replaced by T.
std::string shown(int64_t total, int64_t steps, nn::ProgressBarOptions options) {
  std::ostringstream out;
  options.stream = &out;
  {
    nn::ProgressBar bar(total, std::move(options));
    for (int64_t i = 1; i <= steps; ++i) bar.advance("note\n" + std::to_string(i));
  }
  std::string text = out.str();
  for (size_t colon = text.find(':'); colon != std::string::npos; colon = text.find(':')) {
    text.replace(colon - 1, 4, "T");
  }
  return text;
}

TEST(ProgressBar, WritesPlainLinesToALog) {
  EXPECT_EQ(shown(6, 7, {.label = "fit", .log_lines = 2}),
            "fit 3/6  T, T left  note 3\nfit 6/6  T  note 6\n");
  EXPECT_EQ(shown(6, 1, {.initial = 3, .log_lines = 2}), "4/6  T, T left  note 1\n");
  EXPECT_EQ(shown(6, 6, {.quiet = true}), "");
  EXPECT_EQ(shown(0, 1, {}), "");
  EXPECT_TRUE(throws<tg::ValueError>([] { nn::ProgressBar(2, {.initial = 3}); }, {"initial 3"}));
}

TEST(ProgressBar, RedrawsOneLineOnATerminal) {
  EXPECT_EQ(shown(2, 2, {.interactive = true}),
            "\r[############------------] 1/2  T, T left  note 1\x1b[K"
            "\r[########################] 2/2  T  note 2\x1b[K\n");
  EXPECT_EQ(shown(1, 1, {.label = std::string(200, 'x'), .interactive = true}),
            "\r" + std::string(79, 'x') + "\x1b[K\n");
}

}  // namespace
}  // namespace test
