#pragma once

#include <tapegrad/tensor.h>

#include <cstdint>
#include <vector>

namespace tapegrad::nn {

struct BatchesOptions {
  /// Each epoch has its own order, which depends on `seed` and the epoch's number alone.
  bool shuffle = true;
  uint64_t seed = 0;
  /// Leaves out an epoch's last batch if it is short.
  bool drop_last = false;
  /// Cuts each batch into `world_size` nearly equal shares and gives the one numbered `rank`. A
  /// last batch too short to give each rank an item is left out.
  int64_t rank = 0;
  int64_t world_size = 1;
};

/// Deals the positions [0, count) out in batches, epoch after epoch. A batch is a function of its
/// step, so a run resumes from that one number.
class Batches {
 public:
  Batches(int64_t count, int64_t batch_size, const BatchesOptions& options = {});

  /// The number of batches in an epoch.
  int64_t size() const noexcept { return size_; }

  /// The Int64 positions of a batch, for `index_select`. Steps count on through the epochs.
  Tensor at(int64_t step);

  /// All batches of one epoch.
  std::vector<Tensor> epoch(int64_t number);

  /// The factor of this rank's mean loss that makes the average over ranks the mean over the whole
  /// batch. It is 1 when the shares are equal.
  double weight(int64_t step) const;

 private:
  struct Share {
    int64_t begin;
    int64_t end;
    int64_t whole;
  };

  Share share_at(int64_t step) const;

  int64_t count_;
  int64_t batch_size_;
  BatchesOptions options_;
  int64_t size_ = 0;
  int64_t ordered_epoch_ = -1;
  Tensor order_;
};

}  // namespace tapegrad::nn
