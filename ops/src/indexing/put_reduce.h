// Internal interface, open to grad_ops/src/indexing/.
#pragma once

#include <tapegrad/indexing.h>

#include "ops/src/indexing/kernels/reduce_rows.h"
#include "ops/src/indexing/write_plan.h"

// put_along_axis with Mul, Mean, Amin or Amax. The operands are laid out with the axis last, so
// that a kernel works on one row at a time, in the cache.
namespace tapegrad {

class RowsAlongAxis {
 public:
  explicit RowsAlongAxis(const WritePlan& plan);

  const kernels::RowReduction& reduction() const { return reduction_; }

  /// A view of the rows that the index addresses, in a tensor shaped like x.
  Tensor view_of_destination(const Tensor& x) const;
  /// Those rows, contiguous and in the compute dtype.
  Tensor of_destination(const Tensor& x) const;
  /// The same for values that broadcast to the index.
  Tensor of_values(const Tensor& values) const;
  /// Rows of values, seen in the index's shape again.
  Tensor as_values(const Tensor& rows) const;

 private:
  Shape index_shape_;
  int64_t axis_;
  /// Swaps the axis with the last one.
  Shape order_;
  kernels::RowReduction reduction_;
};

Tensor reduce_along_axis(const Tensor& x, const WritePlan& plan, const Tensor& values);

}  // namespace tapegrad
