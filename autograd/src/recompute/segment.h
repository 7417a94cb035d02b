#pragma once

#include <tapegrad/recompute.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "autograd/src/recompute/fingerprint.h"
#include "autograd/src/recompute/runs.h"

namespace tapegrad {

class Segment;

/// Stands for the values of one SavedTensor.
struct DeferredSave {
  Segment* segment;
  /// The number of the node that needs them.
  uint64_t node;
};

// Note [Recompute]
// `recompute` adds no node. Its function records the ordinary tape, so captured tensors, hooks,
// restricted passes and higher derivatives need nothing special, and gradients have the same bits.
// When the function returns, the saved tensors of the nodes between its inputs and its outputs are
// *deferred*: they let go of their values and hold the *segment* instead. To unpack one, a pass
// runs the function again, and takes the saved tensors of that second tape in the same order. The
// values belong to the pass, never to the segment, so passes still nest and run side by side.
//
// Both runs are watched. The first logs the version of each outside storage that it reads, and each
// draw from a generator. The second replays the draws, and checks the elements that it reads
// against those versions. What no watcher can see, such as a captured number that has changed, is
// caught by comparing fingerprints of the two tapes and of their outputs.
//
// An enclosing segment takes over the deferred saves of those inside it, which frees them and their
// inputs. Its second run makes them anew.
class Segment : public Pooled {
 public:
  /// Runs f for the first time. The segment lives as long as any of its saves is deferred.
  static std::vector<Tensor> record(TensorListFunction f, const std::vector<Tensor>& inputs);

  /// Runs f again, and shows `take` what stands for each deferred save.
  void run_again(FunctionRef<void(DeferredSave&, const SavedTensor&)> take);

  detail::RefCount refs;

 private:
  /// Never the input's handle, which in `h[t + 1] = recompute(f, h[t])` would close a cycle.
  struct Input {
    Tensor values;
    Edge edge;
    /// The first input that is this very tensor. Some ops take a short cut for those.
    size_t first_use;
  };

  /// The part of a tape that one run recorded.
  struct Recorded {
    struct Save {
      SavedTensor* tensor;
      uint64_t node;
    };

    PoolVector<Save> saves;
    int64_t ops = 0;
    Fingerprint fingerprint;
  };

  void keep_inputs(const std::vector<Tensor>& inputs);
  std::vector<Tensor> inputs_as_they_were() const;
  Recorded recorded_by(const WatchedRun& run, const std::vector<Tensor>& outputs) const;
  void check_agrees(const Recorded& recorded, const std::vector<Tensor>& outputs) const;

  TensorListFunction f_;
  PoolVector<Input> inputs_;
  RunLog log_;
  PoolVector<DeferredSave> saves_;

  int64_t ops_ = 0;
  Fingerprint tape_;
  /// For the tracked outputs that f computed.
  PoolVector<std::optional<Fingerprint>> outputs_;
};

inline void destroy(Segment* segment) noexcept { delete segment; }

}  // namespace tapegrad
