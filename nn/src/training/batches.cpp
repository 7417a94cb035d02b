#include <tapegrad/creation.h>
#include <tapegrad/nn/batches.h>
#include <tapegrad/random.h>

#include <algorithm>

#include "nn/src/checks.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad::nn {
namespace {

constexpr const char* kBatchesName = "Batches";

/// Mixed into the seed, so that the shuffle is independent of weights initialised from the same
/// seed.
constexpr uint64_t kShuffleStream = 0x9e3779b97f4a7c15;

Tensor shuffled(int64_t count, uint64_t seed, int64_t epoch) {
  Generator generator;
  generator.set_state({.seed = seed ^ kShuffleStream, .offset = static_cast<uint64_t>(epoch)});
  return randperm(count, generator);
}

}  // namespace

Batches::Batches(int64_t count, int64_t batch_size, const BatchesOptions& options)
    : count_(count), batch_size_(batch_size), options_(options) {
  const OpScope scope(kBatchesName);
  if (options.rank < 0 || options.rank >= options.world_size) {
    fail<ValueError>("rank is ", options.rank, ", outside [0, ", options.world_size, ")");
  }
  check_size("batch_size", batch_size, options.world_size);
  const int64_t shortest = options.drop_last ? batch_size : options.world_size;
  check_size("count", count, shortest);
  size_ = count / batch_size + (count % batch_size >= shortest ? 1 : 0);
}

Batches::Share Batches::share_at(int64_t step) const {
  if (step < 0) fail<IndexError>("step is ", step, "; it needs at least 0");
  const int64_t first = step % size_ * batch_size_;
  const int64_t whole = std::min(batch_size_, count_ - first);
  const auto start_of = [&](int64_t rank) {
    return first + whole / options_.world_size * rank + std::min(rank, whole % options_.world_size);
  };
  return {start_of(options_.rank), start_of(options_.rank + 1), whole};
}

Tensor Batches::at(int64_t step) {
  const OpScope scope(kBatchesName);
  const Share share = share_at(step);
  if (!options_.shuffle) return arange(share.begin, share.end);
  if (const int64_t epoch = step / size_; epoch != ordered_epoch_) {
    order_ = shuffled(count_, options_.seed, epoch);
    ordered_epoch_ = epoch;
  }
  return order_[Slice(share.begin, share.end)].clone();
}

std::vector<Tensor> Batches::epoch(int64_t number) {
  const OpScope scope(kBatchesName);
  if (number < 0 || number >= INT64_MAX / size_) {
    fail<IndexError>("the epoch is ", number, ", outside [0, ", INT64_MAX / size_, ")");
  }
  std::vector<Tensor> batches;
  for (int64_t i = 0; i < size_; ++i) batches.push_back(at(number * size_ + i));
  return batches;
}

double Batches::weight(int64_t step) const {
  const OpScope scope(kBatchesName);
  const Share share = share_at(step);
  return static_cast<double>(share.end - share.begin) * static_cast<double>(options_.world_size) /
         static_cast<double>(share.whole);
}

}  // namespace tapegrad::nn
