#pragma once

#include <optional>

#include "ops/src/graphs/kernels/lines.h"
#include "ops/src/graphs/kernels/row_loops.h"

// Recognises the passes that row_loops.h can run. `message` is the shape that the rows broadcast
// to, and `dtype` what the pass is computed in.
namespace tapegrad::kernels {

/// A pass into nodes of one of NodeRows' kinds.
class VectorReduction {
 public:
  static std::optional<VectorReduction> of(const Pass& pass, const Shape& message, DType dtype);

  void operator()(const Stretch& stretch) const;

 private:
  /// One walk over a stretch, for some vectors of each row.
  struct Sweep {
    NodeRowsLoop loop;
    size_t first_vector;
  };

  VectorReduction() = default;
  void plan_sweeps(const NodeRowsLoops& loops, int64_t vector_bytes);

  /// Keeps a converted copy alive.
  Tensor factors_;
  NodeRows rows_{};
  PoolVector<RowOffsets> vectors_;
  PoolVector<Sweep> sweeps_;
};

/// A pass into edges that sums the product of two operands at nodes along its lines. The result is
/// in `dtype`, or undefined if the pass is no such thing.
Tensor try_dot_rows(const Pass& pass, const Shape& message, DType dtype);

}  // namespace tapegrad::kernels
