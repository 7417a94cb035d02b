// Runs and fine-tunes a published model of the GPT-2 family. Its parts are in gpt2/.

#include <tapegrad/tapegrad.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <stdexcept>
#include <utility>

#include "gpt2/adapters.h"
#include "gpt2/model.h"
#include "gpt2/tokenizer.h"
#include "support/flags.h"
#include "support/text.h"
#include "support/training.h"

namespace tg = tapegrad;
namespace nn = tapegrad::nn;

namespace {

/// Bounds the time that scoring takes on a long text.
constexpr int64_t kMostHeldOut = 4096;

struct Sampling {
  int64_t tokens;
  double temperature;
  int64_t top_k;
  std::string record;
};

struct Tuning {
  std::string text;
  std::string output;
  int64_t rank;
  int64_t steps;
  int64_t batch_size;
  int64_t context;
  double lr;
  std::string csv;
};

int64_t pick(const tg::Tensor& logits, const Sampling& sampling) {
  if (sampling.temperature == 0) return tg::argmax(logits).item<int64_t>();
  const auto [best, ids] = tg::topk(logits, std::min(sampling.top_k, logits.numel()));
  const tg::Tensor gaps = (best - best[0]).to(tg::DType::Float64);
  return ids[tg::multinomial(tg::softmax(gaps / sampling.temperature, 0))].item<int64_t>();
}

/// Prints the tokens that follow `ids`. After the prompt, each step runs the newest token alone.
void generate(gpt2::Model& model, const gpt2::Tokenizer& tokenizer, std::vector<int64_t> ids,
              const Sampling& sampling) {
  const tg::NoGradGuard no_grad;
  const auto start = std::chrono::steady_clock::now();
  const int64_t prompt_length = std::ssize(ids);
  gpt2::Cache cache = model.new_cache(prompt_length + sampling.tokens);
  std::vector<tg::Tensor> recorded;
  std::string unprinted;
  while (std::ssize(ids) < prompt_length + sampling.tokens) {
    const tg::Tensor fresh = tg::from_vector(std::vector(ids.begin() + cache.length, ids.end()));
    const tg::Tensor logits =
        model.logits(model.features(tg::unsqueeze(fresh, 0), &cache)[{0, -1}]);
    if (!sampling.record.empty()) recorded.push_back(logits);
    ids.push_back(pick(logits, sampling));
    if (std::ranges::count(model.config.last_tokens, ids.back()) > 0) break;
    unprinted += tokenizer.bytes_of(ids.back());
    if (example::from_utf8(unprinted)) std::cout << std::exchange(unprinted, "") << std::flush;
  }
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  std::cout << gpt2::as_text(unprinted) << std::endl;
  std::cerr << std::ssize(ids) - prompt_length << " tokens after " << prompt_length << ", in "
            << example::fixed(seconds.count(), 2) << " s\n";
  if (sampling.record.empty()) return;
  tg::TensorMap record = {{"ids", tg::from_vector(ids)}};
  if (!recorded.empty()) record["logits"] = tg::stack(recorded);
  tg::save_safetensors(sampling.record, record);
}

/// The mean loss of each window's tokens [N, T + 1] but the first.
tg::Tensor loss_of(gpt2::Model& model, const tg::Tensor& windows) {
  const tg::Tensor features = model.features(windows[{tg::Slice(), tg::Slice(0, -1)}]);
  const tg::Tensor labels = tg::flatten(windows[{tg::Slice(), tg::Slice(1, {})}]);
  const tg::Tensor losses = tg::cross_entropy(model.logits(tg::flatten(features, 0, 1)), labels,
                                              {.reduction = tg::Reduction::None});
  return tg::mean(losses.to(tg::DType::Float32));
}

double held_out_loss(gpt2::Model& model, const tg::Tensor& ids, int64_t context) {
  const tg::NoGradGuard no_grad;
  const int64_t count = std::min(ids.numel() - 1, kMostHeldOut);
  double total = 0;
  for (int64_t first = 0; first < count; first += context) {
    const int64_t length = std::min(context, count - first);
    const tg::Tensor window = ids[{tg::NewAxis, tg::Slice(first, first + length + 1)}];
    total += loss_of(model, window).item<double>() * static_cast<double>(length);
  }
  return total / static_cast<double>(count);
}

/// Comes before the work whose result would be lost.
void check_can_save(const std::string& path, const std::vector<std::string>& inputs) {
  const auto refuse = [&](const std::string& cause) {
    throw tg::FileError("cannot write '" + path + "': " + cause);
  };
  std::error_code absent;
  if (std::filesystem::is_directory(path, absent)) refuse("it is a folder; name a file");
  for (const std::string& input : inputs) {
    if (std::filesystem::equivalent(path, input, absent))
      refuse("it is an input; name another file");
  }
  const std::string folder = path.substr(0, path.rfind('/') + 1) + ".";
  if (access(folder.c_str(), W_OK) != 0) refuse(std::strerror(errno));
}

void finetune(gpt2::Model& model, const gpt2::Tokenizer& tokenizer, const Tuning& tuning) {
  const tg::Tensor ids =
      tg::from_vector(tokenizer.encode(example::to_utf8(example::read_text(tuning.text))));
  if (ids.numel() < 20) {
    throw tg::FileError("'" + tuning.text + "' has only " + std::to_string(ids.numel()) +
                        " tokens; give at least 20");
  }
  const int64_t split = ids.numel() - ids.numel() / 10;
  const int64_t context = std::min({tuning.context, model.config.positions, split - 1});
  const tg::Tensor windows = tg::unfold(ids[tg::Slice(0, split)], 0, context + 1, 1);
  const tg::Tensor held_out = ids[tg::Slice(split - 1, {})];
  std::printf("held-out loss before: %.4f\n", held_out_loss(model, held_out, context));

  std::vector<tg::Tensor> trained = model.parameters();
  std::erase_if(trained, [](const tg::Tensor& x) { return !x.requires_grad(); });
  tg::optim::AdamW optimizer(trained, {.lr = tuning.lr, .master_weights = true});
  example::LossCurve curve(tuning.csv);
  nn::ProgressBar bar(tuning.steps, {.label = "fine-tuning"});
  for (int64_t step = 0; step < tuning.steps; ++step) {
    const tg::Tensor starts = tg::randint(0, windows.size(0), {tuning.batch_size});
    const tg::Tensor loss = loss_of(model, windows[starts]);
    optimizer.zero_grad();
    loss.backward();
    tg::optim::clip_grad_norm_(trained, 1.0);
    optimizer.set_lr_factor(
        tg::optim::cosine_schedule(step, tuning.steps, {.warmup_steps = tuning.steps / 10}));
    optimizer.step();
    curve.add(step, loss.item<double>());
    bar.advance(example::fixed(loss.item<double>(), 3));
  }
  bar.finish();
  gpt2::save_adapters(model, tuning.output);
  std::printf("held-out loss after: %.4f\nadapters saved to %s\n",
              held_out_loss(model, held_out, context), tuning.output.c_str());
}

std::vector<int64_t> prompt_ids(const std::string& prompt, const gpt2::Tokenizer& tokenizer,
                                const gpt2::Config& config, int64_t tokens) {
  if (!example::from_utf8(prompt)) throw std::runtime_error("--prompt is not UTF-8");
  std::vector<int64_t> ids = tokenizer.encode(prompt);
  if (ids.empty()) {
    if (config.first_token < 0 || config.first_token >= config.vocabulary) {
      throw std::runtime_error("config.json's 'bos_token_id' is no token, so give a --prompt");
    }
    ids.push_back(config.first_token);
  }
  if (std::ssize(ids) + tokens > config.positions) {
    throw std::runtime_error("the prompt's " + std::to_string(ids.size()) +
                             " tokens and --tokens " + std::to_string(tokens) +
                             " exceed the model's " + std::to_string(config.positions) +
                             " positions; shorten either");
  }
  return ids;
}

void run(example::Flags& flags) {
  const auto folder = flags.argument("DIR", true, "a Hugging Face folder, as of distilgpt2");
  const auto prompt = flags.text("--prompt", "TEXT", "", "the text to continue");
  const Sampling sampling = {
      .tokens = flags.integer("--tokens", 40, "the most tokens to add", 0),
      .temperature = flags.number("--temperature", 0, "0 takes the likeliest token; try 0.8"),
      .top_k = flags.integer("--top-k", 50, "with a temperature, the tokens to draw from"),
      .record = flags.text("--record", "FILE", "", "saves all ids, and the new tokens' logits")};
  const auto dtype = flags.choice("--dtype", {"float32", "bfloat16"}, "of weights and cache");
  const auto adapters = flags.text("--adapters", "FILE", "", "starts from saved adapters");
  const Tuning tuning = {
      .text = flags.text("--finetune", "FILE", "", "first trains LoRA adapters on this text"),
      .output = flags.text("--save", "FILE", "adapters.safetensors", "where those go"),
      .rank = flags.integer("--rank", 8, "of new adapters"),
      .steps = flags.integer("--steps", 50, "training steps"),
      .batch_size = flags.integer("--batch-size", 4, "windows in a step"),
      .context = flags.integer("--context", 128, "tokens in a window"),
      .lr = flags.number("--lr", 1e-3, "the peak learning rate"),
      .csv = flags.text("--csv", "FILE", "", "writes the loss of each step")};
  flags.seed();
  flags.done();
  const std::vector<std::string> inputs = {folder + "/model.safetensors", tuning.text};
  if (!tuning.text.empty()) check_can_save(tuning.output, inputs);
  if (!sampling.record.empty()) check_can_save(sampling.record, inputs);

  gpt2::Model model =
      gpt2::load_model(folder, dtype == "float32" ? tg::DType::Float32 : tg::DType::BFloat16);
  const gpt2::Tokenizer tokenizer(folder, model.config.vocabulary);
  const std::vector<int64_t> ids = prompt_ids(prompt, tokenizer, model.config, sampling.tokens);
  if (!adapters.empty()) gpt2::load_adapters(model, adapters);
  if (!tuning.text.empty()) {
    if (adapters.empty()) gpt2::add_adapters(model, tuning.rank);
    finetune(model, tokenizer, tuning);
  }
  std::cout << prompt;
  generate(model, tokenizer, ids, sampling);
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(argc, argv, "Continues a text with GPT-2, or first fine-tunes it on yours.",
                      run);
}
