#pragma once

// Data-parallel training over MPI. Link tapegrad::distributed.

#include <tapegrad/autograd.h>
#include <tapegrad/indexing.h>
#include <tapegrad/nn/batches.h>
#include <tapegrad/nn/module.h>

#include <cstdint>
#include <memory>

namespace tapegrad {
namespace detail {

class Channel;

}  // namespace detail

namespace distributed {

struct BroadcastOptions {
  /// The rank whose values the others get.
  int64_t root = 0;
};

struct AllReduceOptions {
  /// How the ranks' elements combine. Assign takes the last rank's.
  Reduce reduce = Reduce::Add;
};

/// The processes that mpirun started, or this one alone. Every rank makes the same calls in the
/// same order, one thread at a time, from the constructor to the destructor. If ranks differ in a
/// call, a shape or a dtype, they all get an error that says how, and nothing changes. Results
/// have the same bits on every rank, and no history.
class World {
 public:
  /// Starts MPI, and ends it at exit, unless the program has started it.
  World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  /// A rank that is still making calls gets an error instead of waiting for this one.
  ~World();

  int64_t rank() const noexcept;
  int64_t size() const noexcept;

  /// Waits for every rank.
  void barrier() const;

  /// Overwrites the module's parameters and buffers, or the tensors, with the root's.
  void broadcast_(const nn::Module& module, const BroadcastOptions& options = {},
                  CallSite site = CallSite::here()) const;
  void broadcast_(const TensorList& tensors, const BroadcastOptions& options = {},
                  CallSite site = CallSite::here()) const;

  /// Combines the ranks' tensors element by element. The result has x's shape and dtype.
  Tensor all_reduce(const Tensor& x, const AllReduceOptions& options = {}) const;

  /// Every rank's tensor, stacked along a new first axis.
  Tensor all_gather(const Tensor& x) const;

  /// Replaces each gradient by its mean over the ranks, where a missing one counts as zeros. A
  /// parameter that has none on any rank still has none. A gradient held as rows, as an embedding
  /// table's is, is sent as those rows when that is cheaper.
  void average_gradients(const nn::Module& module) const;
  void average_gradients(const TensorList& parameters) const;

  /// Batches of `batch_size` items over all ranks, of which each rank sees its own share.
  nn::Batches batches(int64_t count, int64_t batch_size, nn::BatchesOptions options = {}) const;

  /// The bytes that this rank has addressed to others, without MPI's own overhead.
  int64_t bytes_sent() const noexcept;

 private:
  std::unique_ptr<detail::Channel> channel_;
};

}  // namespace distributed
}  // namespace tapegrad
