#pragma once

#include <tapegrad/tensor.h>

#include <array>

#include "nn/src/optim/kernels/update.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/write_tracking/write_batch.h"

namespace tapegrad::detail {

/// One rule applied to one tensor.
struct Update {
  kernels::UpdateRule rule;
  Tensor target;
  /// Of the target's dtype: all of it, or the listed rows. Undefined if the rule reads none.
  Tensor gradient = {};
  /// Distinct Int64 rows of axis 0. Undefined means all.
  Tensor rows = {};
  /// Contiguous, shaped like the target and of its compute dtype; or undefined.
  std::array<Tensor, 2> moments = {};
  /// The same, for a 16-bit target. See Note [Master weights].
  Tensor master = {};
  bool skips_zero_rows = false;
};

/// Updates that happen all together or not at all: `add` may throw, but changes nothing.
class Updates {
 public:
  Updates(size_t expected, CallSite site);

  void add(Update update);
  void apply();

 private:
  struct Planned {
    Update update;
    /// A target that is not contiguous. The update works on a copy, which goes back here.
    Tensor strided_target;
  };

  PoolVector<Planned> planned_;
  WriteBatch writes_;
};

}  // namespace tapegrad::detail
