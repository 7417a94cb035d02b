// Word vectors by skip-gram with negative sampling. A step costs the rows that it looks up,
// however large the vocabulary.

#include <tapegrad/tapegrad.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <unordered_map>

#include "support/flags.h"
#include "support/text.h"
#include "support/training.h"

namespace tg = tapegrad;
namespace nn = tapegrad::nn;

namespace {

constexpr int64_t kNoiseTableSize = 1 << 20;
constexpr int64_t kNeighbours = 6;

/// ASCII letters, and all of Unicode beyond its blocks of signs and punctuation.
bool is_letter(char32_t c) {
  if (c < 0xC0) return (c >= U'a' && c <= U'z') || (c >= U'A' && c <= U'Z');
  return c != U'\u00D7' && c != U'\u00F7' && (c < 0x2000 || c > 0x303F);
}

/// Runs of letters, with ASCII in lower case.
std::vector<std::string> split_words(const std::u32string& text) {
  std::vector<std::string> words;
  std::u32string word;
  for (const char32_t c : text + U' ') {
    if (is_letter(c)) {
      word += c >= U'A' && c <= U'Z' ? c - U'A' + U'a' : c;
    } else if (!word.empty()) {
      words.push_back(example::to_utf8(word));
      word.clear();
    }
  }
  return words;
}

struct Corpus {
  std::vector<std::string> vocabulary;
  std::unordered_map<std::string, int64_t> id_of;
  /// The text without its rare words.
  tg::Tensor ids;

  Corpus(const std::vector<std::string>& words, int64_t min_count) {
    std::unordered_map<std::string, int64_t> counts;
    for (const std::string& word : words) ++counts[word];
    std::vector<int64_t> kept;
    for (const std::string& word : words) {
      if (counts[word] < min_count) continue;
      const auto [entry, is_new] = id_of.emplace(word, static_cast<int64_t>(vocabulary.size()));
      if (is_new) vocabulary.push_back(word);
      kept.push_back(entry->second);
    }
    ids = tg::from_vector(kept);
  }
};

/// The words asked for, or else some frequent ones, past the most frequent, which say little.
std::vector<int64_t> pick_queries(const Corpus& corpus, const std::string& asked) {
  std::vector<int64_t> queries;
  for (const std::string& word : split_words(example::from_utf8(asked).value_or(U""))) {
    const auto found = corpus.id_of.find(word);
    if (found == corpus.id_of.end()) {
      throw std::runtime_error("--words has '" + word + "', which the text has too seldom");
    }
    queries.push_back(found->second);
  }
  if (!asked.empty() && queries.empty()) throw std::runtime_error("--words has no word");
  if (!queries.empty()) return queries;
  const tg::Tensor ranked = tg::argsort(tg::bincount(corpus.ids), 0, {.descending = true});
  const int64_t first = std::min<int64_t>(60, ranked.numel() / 4);
  return ranked[tg::Slice(first, first + 80, 10)].to_vector<int64_t>();
}

void print_nearest(const Corpus& corpus, const tg::Tensor& vectors,
                   const std::vector<int64_t>& queries) {
  const tg::Tensor units = vectors / tg::norm(vectors, 1, {.keepdim = true});
  for (const int64_t query : queries) {
    const tg::Tensor cosines = tg::matmul(units, units[query]);
    cosines.at(query) = -2;
    const tg::Tensor nearest = tg::topk(cosines, std::min(kNeighbours, units.size(0) - 1)).indices;
    std::printf("%s:", corpus.vocabulary[query].c_str());
    for (const int64_t id : nearest.to_vector<int64_t>()) {
      std::printf(" %s", corpus.vocabulary[id].c_str());
    }
    std::printf("\n");
  }
}

void train(example::Flags& flags) {
  const auto path = flags.argument("FILE", false, "UTF-8 text; tapegrad's docs by default");
  const int64_t steps = flags.integer("--steps", 5000, "training steps");
  const int64_t batch_size = flags.integer("--batch-size", 512, "pairs of words in a step");
  const int64_t width = flags.integer("--width", 64, "numbers in a word's vector");
  const int64_t window = flags.integer("--window", 5, "the furthest that a neighbour lies");
  const int64_t negatives = flags.integer("--negatives", 5, "random words for each pair");
  const int64_t min_count = flags.integer("--min-count", 5, "leaves out rarer words");
  const double lr = flags.number("--lr", 0.2, "the learning rate");
  const auto asked = flags.text("--words", "A,B", "", "prints the nearest words to these");
  const auto csv = flags.text("--csv", "FILE", "", "writes the loss of each step");
  flags.seed();
  flags.done();

  const Corpus corpus(split_words(example::read_text_or_docs(path)), min_count);
  const auto size = static_cast<int64_t>(corpus.vocabulary.size());
  const tg::Tensor counts = tg::bincount(corpus.ids).to(tg::DType::Float64);
  // Mikolov and others thin out the frequent words, and draw noise by frequency to the power 3/4.
  const tg::Tensor keep = tg::sqrt(1e-3 * static_cast<double>(corpus.ids.numel()) / counts);
  const tg::Tensor text = corpus.ids[tg::rand(corpus.ids.shape()) < keep[corpus.ids]];
  if (size < 2 || text.numel() <= 2 * window) {
    throw tg::FileError("'" + path + "' has too few words; give more text, or lower --min-count");
  }
  const tg::Tensor noise =
      tg::multinomial(tg::pow(counts, 0.75), kNoiseTableSize, {.replacement = true});
  const std::vector<int64_t> queries = pick_queries(corpus, asked);

  nn::Embedding as_centre(size, width);
  nn::Embedding as_neighbour(size, width);
  nn::init::normal_(as_centre.weight, 0, 1 / static_cast<double>(width));
  nn::init::zeros_(as_neighbour.weight);
  tg::optim::Adagrad optimizer({as_centre.weight, as_neighbour.weight},
                               {.lr = lr, .initial_accumulator_value = 0.1});
  // The first candidate for each centre is its true neighbour, and the others are noise.
  const tg::Tensor signs = tg::where(tg::arange(1 + negatives) == 0, 1.0, -1.0);

  example::LossCurve curve(csv);
  nn::ProgressBar bar(steps, {.label = "training"});
  double mean_loss = 0;
  for (int64_t step = 0; step < steps; ++step) {
    const tg::Tensor places = tg::randint(window, text.numel() - window, {batch_size, 1});
    const tg::Tensor shifts = tg::randint(-window, window, {batch_size, 1});
    const tg::Tensor neighbours = text[places + tg::where(shifts < 0, shifts, shifts + 1)];
    const tg::Tensor others = noise[tg::randint(0, kNoiseTableSize, {batch_size, negatives})];
    const tg::Tensor candidates = as_neighbour(tg::concat({neighbours, others}, 1));
    const tg::Tensor scores = tg::sum(as_centre(text[places]) * candidates, 2);
    const tg::Tensor loss = -tg::sum(tg::log_sigmoid(signs * scores));
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();

    mean_loss = loss.item<double>() / static_cast<double>(batch_size);
    curve.add(step, mean_loss);
    bar.advance("loss " + example::fixed(mean_loss, 3));
  }
  print_nearest(corpus, as_centre.weight.detach(), queries);
  std::printf("final loss %.3f\n", mean_loss);
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(argc, argv, "Learns word vectors from a text, and prints nearest words.",
                      train);
}
