// A recurrent net that keeps all its states in one buffer, as one would in NumPy. Each write leaves
// the rows that backward needs alone, so it is legal. The task: name the symbol of some steps ago.

#include <tapegrad/tapegrad.h>

#include <cstdio>
#include <stdexcept>

#include "support/flags.h"
#include "support/text.h"
#include "support/training.h"

namespace tg = tapegrad;
namespace nn = tapegrad::nn;

namespace {

constexpr int64_t kSymbols = 8;
constexpr int64_t kHidden = 48;
constexpr int64_t kBatchSize = 32;

/// From symbols [T, N] to logits [T, N, kSymbols].
struct Rnn : nn::Layer {
  nn::Embedding& input = register_module("input", nn::Embedding(kSymbols, kHidden));
  tg::Tensor& w = register_parameter("w", nn::init::orthogonal_(tg::empty({kHidden, kHidden})));
  nn::Linear& output = register_module("output", nn::Linear(kHidden, kSymbols));

  tg::Tensor forward(const tg::Tensor& symbols) override {
    const tg::Tensor x = input(symbols);
    const tg::Tensor h = tg::zeros({x.size(0) + 1, x.size(1), kHidden});
    for (int64_t t = 0; t < x.size(0); ++t) h.at(t + 1) = tg::tanh(tg::matmul(h[t], w) + x[t]);
    return output(h[tg::Slice(1, {})]);
  }
};

struct Attempt {
  tg::Tensor logits;
  tg::Tensor answers;
};

Attempt try_new_sequences(Rnn& model, int64_t length, int64_t count, int64_t delay) {
  const tg::Tensor symbols = tg::randint(0, kSymbols, {length, count});
  return {tg::flatten(model(symbols)[tg::Slice(delay, {})], 0, 1),
          tg::flatten(symbols[tg::Slice(0, length - delay)])};
}

void train(example::Flags& flags) {
  const int64_t steps = flags.integer("--steps", 400, "training steps");
  const int64_t length = flags.integer("--length", 32, "symbols in a sequence");
  const int64_t delay = flags.integer("--delay", 5, "how many steps back the answer lies");
  const double lr = flags.number("--lr", 0.01, "the learning rate");
  const auto csv = flags.text("--csv", "FILE", "", "writes the loss of each step");
  flags.seed();
  flags.done();
  if (delay >= length) throw std::runtime_error("--delay needs to be less than --length");

  Rnn model;
  tg::optim::Adam optimizer(model.parameters(), {.lr = lr});
  example::LossCurve curve(csv);
  nn::ProgressBar bar(steps, {.label = "training", .log_lines = 4});
  for (int64_t step = 0; step < steps; ++step) {
    const Attempt attempt = try_new_sequences(model, length, kBatchSize, delay);
    const tg::Tensor loss = tg::cross_entropy(attempt.logits, attempt.answers);
    optimizer.zero_grad();
    loss.backward();
    tg::optim::clip_grad_norm_(optimizer.parameters(), 1.0);
    optimizer.step();
    curve.add(step, loss.item<double>());
    bar.advance("loss " + example::fixed(loss.item<double>(), 4));
  }

  const tg::NoGradGuard no_grad;
  const Attempt test = try_new_sequences(model, length, 256, delay);
  const tg::Tensor right = tg::argmax(test.logits, 1) == test.answers;
  std::printf("test accuracy %.2f%%\n", 100 * tg::mean(right).item<double>());
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(argc, argv, "Trains a recurrent net that writes its states into one buffer.",
                      train);
}
