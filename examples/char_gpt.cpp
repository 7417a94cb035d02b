// A small GPT that learns to continue a text, a character at a time.

#include <tapegrad/tapegrad.h>

#include <algorithm>
#include <cstdio>
#include <numbers>
#include <set>
#include <stdexcept>

#include "support/flags.h"
#include "support/text.h"
#include "support/training.h"

namespace tg = tapegrad;
namespace nn = tapegrad::nn;

namespace {

constexpr int64_t kStepsBetweenSaves = 100;

struct Sizes {
  int64_t context;
  int64_t width;
  int64_t heads;
  int64_t layers;
};

struct Block : nn::Layer {
  nn::Sequential& attention = register_module("attention", nn::Sequential());
  nn::Sequential& mlp = register_module("mlp", nn::Sequential());

  Block(int64_t width, int64_t heads) {
    attention.append(nn::LayerNorm(width));
    attention.append(
        nn::MultiheadAttention(width, heads, {.batch_first = true, .is_causal = true}));
    mlp.append(nn::LayerNorm(width));
    mlp.append(nn::Linear(width, 4 * width));
    mlp.append(nn::GELU());
    mlp.append(nn::Linear(4 * width, width));
  }

  tg::Tensor forward(const tg::Tensor& x) override {
    const tg::Tensor mixed = x + attention(x);
    return mixed + mlp(mixed);
  }
};

/// From ids [N, T] to the logits [N, T, alphabet] of the characters that follow them.
struct Gpt : nn::Layer {
  nn::Embedding& characters;
  nn::Embedding& positions;
  nn::Sequential& body = register_module("body", nn::Sequential());

  Gpt(int64_t alphabet, const Sizes& sizes)
      : characters(register_module("characters", nn::Embedding(alphabet, sizes.width))),
        positions(register_module("positions", nn::Embedding(sizes.context, sizes.width))) {
    nn::init::normal_(characters.weight, 0, 0.1);
    nn::init::normal_(positions.weight, 0, 0.1);
    for (int64_t i = 0; i < sizes.layers; ++i) body.append(Block(sizes.width, sizes.heads));
    body.append(nn::LayerNorm(sizes.width));
    body.append(nn::Linear(sizes.width, alphabet));
  }

  tg::Tensor forward(const tg::Tensor& ids) override {
    return body(characters(ids) + positions(tg::arange(ids.size(1))));
  }
};

/// The position of each character in the sorted alphabet.
tg::Tensor encode(const std::u32string& text, const std::u32string& alphabet) {
  std::vector<int64_t> ids;
  for (const char32_t character : text) {
    const auto found = std::lower_bound(alphabet.begin(), alphabet.end(), character);
    if (found == alphabet.end() || *found != character) {
      throw std::runtime_error("--prompt has '" + example::to_utf8({&character, 1}) +
                               "', which the text does not");
    }
    ids.push_back(found - alphabet.begin());
  }
  return tg::from_vector(ids);
}

/// The mean bits that the model needs for the `length` characters after each start.
tg::Tensor bits_after(Gpt& model, const tg::Tensor& ids, const tg::Tensor& starts, int64_t length) {
  const tg::Tensor places = tg::unsqueeze(starts, 1) + tg::arange(length);
  const tg::Tensor logits = tg::flatten(model(ids[places]), 0, 1);
  return tg::cross_entropy(logits, tg::flatten(ids[places + 1])) / std::numbers::ln2;
}

/// Scores every character but the first, in windows that do not overlap.
double bits_per_character(Gpt& model, const tg::Tensor& ids, int64_t context) {
  const int64_t count = ids.numel() - 1;
  double bits = 0;
  for (int64_t first = 0; first < count;) {
    const int64_t length = std::min(context, count - first);
    const int64_t scored = length * std::min<int64_t>(16, (count - first) / length);
    const tg::Tensor starts = tg::arange(first, first + scored, length);
    bits += bits_after(model, ids, starts, length).item<double>() * static_cast<double>(scored);
    first += scored;
  }
  return bits / static_cast<double>(count);
}

/// Appends `count` ids, each drawn from what the model expects next.
tg::Tensor sample(Gpt& model, tg::Tensor ids, int64_t count, int64_t context, double temperature) {
  for (int64_t i = 0; i < count; ++i) {
    const tg::Tensor logits = model(ids[{tg::NewAxis, tg::Slice(-context, {})}])[{0, -1}];
    ids = tg::concat({ids, tg::multinomial(tg::softmax(logits / temperature, 0))});
  }
  return ids;
}

void train(example::Flags& flags) {
  const auto path = flags.argument("FILE", false, "UTF-8 text; tapegrad's docs by default");
  const int64_t steps = flags.integer("--steps", 2000, "training steps");
  const int64_t batch_size = flags.integer("--batch-size", 16, "windows in a step");
  const Sizes sizes = {.context = flags.integer("--context", 64, "characters in a window"),
                       .width = flags.integer("--width", 96, "features for each character"),
                       .heads = flags.integer("--heads", 4, "attention heads; divides the width"),
                       .layers = flags.integer("--layers", 2, "transformer blocks")};
  const double lr = flags.number("--lr", 6e-3, "the peak learning rate");
  const auto checkpoint = flags.text("--checkpoint", "FILE", "", "saves now and then, and resumes");
  const int64_t stop_after = flags.integer("--stop-after", steps, "stops after this step");
  const auto prompt = example::from_utf8(flags.text("--prompt", "TEXT", "", "starts the sample"));
  const int64_t sampled = flags.integer("--sample", 300, "characters to sample", 0);
  const double temperature = flags.number("--temperature", 0.8, "higher gives wilder samples");
  const auto csv = flags.text("--csv", "FILE", "", "writes the loss of each step, in bits");
  const int64_t seed = flags.seed();
  flags.done();
  if (!prompt) throw std::runtime_error("--prompt is not UTF-8");

  const std::u32string text = example::read_text_or_docs(path);
  const auto length = static_cast<int64_t>(text.size());
  const int64_t split = length - length / 10;
  if (split <= sizes.context || length - split < 2) {
    throw tg::FileError("'" + path + "' has only " + std::to_string(length) +
                        " characters; give more text, or a shorter --context");
  }
  const std::set<char32_t> distinct(text.begin(), text.end());
  const std::u32string alphabet(distinct.begin(), distinct.end());
  const tg::Tensor ids = encode(text, alphabet);
  const tg::Tensor opening = encode(prompt->empty() ? text.substr(0, 1) : *prompt, alphabet);

  Gpt model(static_cast<int64_t>(alphabet.size()), sizes);
  tg::optim::AdamW optimizer(model.parameters(), {.lr = lr, .betas = {0.9, 0.99}});
  example::Checkpointer checkpoints(checkpoint, model, optimizer,
                                    {{"--steps", steps},
                                     {"--batch-size", batch_size},
                                     {"--heads", sizes.heads},
                                     {"--seed", seed},
                                     {"text checksum", tg::sum(tg::cumsum(ids)).item<int64_t>()}});
  int64_t step = checkpoints.resume();
  const int64_t last = std::min(steps, stop_after);

  example::LossCurve curve(csv, step);
  nn::ProgressBar bar(steps, {.label = "training", .initial = step});
  while (step < last) {
    const tg::Tensor starts = tg::randint(0, split - sizes.context, {batch_size});
    const tg::Tensor loss = bits_after(model, ids, starts, sizes.context);
    optimizer.zero_grad();
    loss.backward();
    tg::optim::clip_grad_norm_(optimizer.parameters(), 1.0);
    optimizer.set_lr_factor(tg::optim::cosine_schedule(step, steps, {.warmup_steps = steps / 20}));
    optimizer.step();

    curve.add(step, loss.item<double>());
    bar.advance(example::fixed(loss.item<double>(), 3) + " bits");
    if (++step % kStepsBetweenSaves == 0 || step == last) checkpoints.save(step);
  }
  bar.finish();

  const tg::NoGradGuard no_grad;
  model.eval();
  std::u32string written;
  const tg::Tensor continued = sample(model, opening, sampled, sizes.context, temperature);
  for (const int64_t id : continued.to_vector<int64_t>()) written += alphabet[id];
  if (sampled > 0) std::printf("\n%s\n\n", example::to_utf8(written).c_str());
  std::printf("last tenth: %.3f bits a character\n",
              bits_per_character(model, ids[tg::Slice(split - 1, {})], sizes.context));
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(argc, argv,
                      "Trains a GPT on nine tenths of a text, samples, and scores the last tenth.",
                      train);
}
