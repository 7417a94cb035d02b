// Classifies Fashion-MNIST with a perceptron or a convolutional net. In a build with MPI, mpirun
// spreads each batch over several processes.

#include <tapegrad/tapegrad.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "support/flags.h"
#include "support/text.h"
#include "support/training.h"
#include "support/world.h"

namespace tg = tapegrad;
namespace nn = tapegrad::nn;

namespace {

constexpr int64_t kSide = 28;
constexpr int64_t kClasses = 10;
constexpr const char* kClassNames[kClasses] = {"t-shirt", "trouser", "pullover", "dress", "coat",
                                               "sandal",  "shirt",   "sneaker",  "bag",   "boot"};

struct Dataset {
  tg::Tensor images;  // UInt8 [N, 1, 28, 28]
  tg::Tensor labels;  // Int64 [N]

  int64_t size() const { return labels.numel(); }
  tg::Tensor pixels(const tg::Tensor& batch) const {
    return tg::index_select(images, batch).to(tg::DType::Float32) * (1.0 / 255);
  }
};

std::string find_idx(const std::string& path) {
  if (example::file_exists(path)) return path;
  if (example::file_exists(path + ".gz")) return path + ".gz";
  throw tg::FileError("cannot find '" + path + "', with or without .gz; install Debian's " +
                      "dataset-fashion-mnist, or give the folder of the IDX files as --data DIR");
}

Dataset load(const std::string& folder, const std::string& part) {
  const std::string images_path = find_idx(folder + "/" + part + "-images-idx3-ubyte");
  const std::string labels_path = find_idx(folder + "/" + part + "-labels-idx1-ubyte");
  const tg::Tensor images = tg::load_idx(images_path);
  const tg::Tensor labels = tg::load_idx(labels_path);
  if (images.dtype() != tg::DType::UInt8 || images.ndim() != 3 || images.numel() == 0 ||
      images.size(1) != kSide || images.size(2) != kSide) {
    throw tg::FileError("'" + images_path + "' does not hold images of 28 by 28 bytes");
  }
  if (labels.dtype() != tg::DType::UInt8 || labels.shape() != tg::Shape{images.size(0)}) {
    throw tg::FileError("'" + labels_path + "' does not hold one byte for each of the " +
                        std::to_string(images.size(0)) + " images in '" + images_path + "'");
  }
  if (const auto largest = tg::max(labels).item<int64_t>(); largest >= kClasses) {
    throw tg::FileError("'" + labels_path + "' holds the label " + std::to_string(largest) +
                        "; the classes are 0 to 9");
  }
  return {tg::unsqueeze(images, 1), labels.to(tg::DType::Int64)};
}

nn::Sequential make_mlp() {
  nn::Sequential net;
  net.append(nn::Flatten());
  net.append(nn::Linear(kSide * kSide, 256));
  net.append(nn::ReLU());
  net.append(nn::Linear(256, 128));
  net.append(nn::ReLU());
  net.append(nn::Linear(128, kClasses));
  return net;
}

nn::Sequential make_cnn() {
  nn::Sequential net;
  // Pooling before ReLU gives the same result as after it, for a quarter of the work.
  net.append(nn::Sequential(nn::Conv2d(1, 16, 3, {.padding = 1}), nn::MaxPool2d(2), nn::ReLU()));
  net.append(nn::Sequential(nn::Conv2d(16, 32, 3, {.padding = 1}), nn::MaxPool2d(2), nn::ReLU()));
  net.append(nn::Flatten());
  net.append(nn::Linear(32 * 7 * 7, 128));
  net.append(nn::ReLU());
  net.append(nn::Linear(128, kClasses));
  return net;
}

/// Entry [i, j] counts the images of class i that were taken for class j.
tg::Tensor confusion_matrix(nn::Sequential& model, const Dataset& data) {
  const tg::NoGradGuard no_grad;
  model.eval();
  tg::Tensor counts = tg::zeros({kClasses, kClasses}, tg::DType::Int64);
  for (const tg::Tensor& batch : nn::Batches(data.size(), 250, {.shuffle = false}).epoch(0)) {
    const tg::Tensor guesses = tg::argmax(model(data.pixels(batch)), 1);
    const tg::Tensor cells = tg::stack({tg::index_select(data.labels, batch), guesses}, 1);
    counts = tg::scatter_nd_add(counts, cells, tg::ones_like(guesses));
  }
  return counts;
}

void report(const tg::Tensor& counts) {
  std::printf("\nconfusion matrix (a row is a class, a column a guess)\n");
  for (int64_t row = 0; row < kClasses; ++row) {
    std::printf("%9s", kClassNames[row]);
    for (const int count : counts[row].to_vector<int>()) std::printf("%6d", count);
    std::printf("\n");
  }
  const auto right = tg::sum(tg::diagonal(counts)).item<double>();
  std::printf("\ntest accuracy %.2f%%\n", 100 * right / tg::sum(counts).item<double>());
}

void train(example::Flags& flags) {
  const auto folder = flags.text("--data", "DIR", "/usr/share/datasets/fashion-mnist",
                                 "holds the four IDX files, gzipped or not");
  const bool cnn = flags.choice("--model", {"mlp", "cnn"}, "the net") == "cnn";
  const int64_t epochs = flags.integer("--epochs", 5, "passes over the training set");
  const int64_t batch_size = flags.integer("--batch-size", 128, "images in a step, over all ranks");
  const double lr = flags.number("--lr", 4e-3, "the peak learning rate");
  const auto checkpoint = flags.text("--checkpoint", "FILE", "", "saves each epoch, and resumes");
  const int64_t stop_after = flags.integer("--stop-after", epochs, "stops after this epoch");
  const auto csv = flags.text("--csv", "FILE", "", "writes the loss of each step");
  const int64_t seed = flags.seed();
  flags.done();

  const Dataset training = load(folder, "train");
  const Dataset test = load(folder, "t10k");
  const example::World world;
  const bool leads = world.rank() == 0;
  nn::Sequential model = cnn ? make_cnn() : make_mlp();
  world.broadcast_(model);
  tg::optim::AdamW optimizer(model.parameters(), {.lr = lr});
  nn::Batches batches =
      world.batches(training.size(), batch_size, {.seed = static_cast<uint64_t>(seed)});
  const int64_t steps = epochs * batches.size();

  example::Checkpointer checkpoints(
      checkpoint, model, optimizer,
      {{"--epochs", epochs}, {"--batch-size", batch_size}, {"--seed", seed}, {"steps", steps}});
  const int64_t first_step = checkpoints.resume();
  example::LossCurve curve(leads ? csv : "", first_step);
  const int64_t bytes_before = world.bytes_sent();
  const auto start = std::chrono::steady_clock::now();

  int64_t step = first_step;
  for (int64_t epoch = step / batches.size(); epoch < std::min(epochs, stop_after); ++epoch) {
    const std::string label = "epoch " + std::to_string(epoch + 1) + "/" + std::to_string(epochs);
    nn::ProgressBar bar(batches.size(), {.label = label, .log_lines = 2, .quiet = !leads});
    double total_loss = 0;
    for (int64_t done = 1; done <= batches.size(); ++done, ++step) {
      const tg::Tensor batch = batches.at(step);
      const tg::Tensor labels = tg::index_select(training.labels, batch);
      const tg::Tensor loss = tg::cross_entropy(model(training.pixels(batch)), labels);
      optimizer.zero_grad();
      (loss * batches.weight(step)).backward();
      world.average_gradients(model);
      optimizer.set_lr_factor(
          tg::optim::cosine_schedule(step, steps, {.warmup_steps = steps / 20}));
      optimizer.step();

      curve.add(step, loss.item<double>());
      total_loss += loss.item<double>();
      bar.advance("loss " + example::fixed(total_loss / static_cast<double>(done), 4));
    }
    if (leads) checkpoints.save(step);
  }
  if (!leads) return;

  if (const auto taken = static_cast<double>(step - first_step); taken > 0) {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::printf("%.2f s an epoch\n", elapsed.count() / taken * static_cast<double>(batches.size()));
    if (world.size() > 1) {
      std::printf("%d ranks, each sending %.0f bytes a step\n", static_cast<int>(world.size()),
                  static_cast<double>(world.bytes_sent() - bytes_before) / taken);
    }
  }
  report(confusion_matrix(model, test));
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(argc, argv, "Trains a classifier on Fashion-MNIST and tests it.", train);
}
