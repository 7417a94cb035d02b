// Internal interface, open to grad_ops/.
#pragma once

#include <tapegrad/tensor.h>

#include "tensor/src/core/layout.h"

// Each kernel reduces `axes` of x into `out`, which is contiguous and may have any shape with the
// right number of elements. It computes in the compute dtype of `out`, and casts x a block at a
// time.
namespace tapegrad::kernels {

/// Two take the squares or the absolute values of floats, and of each part of a complex number
/// alone. Count is of the real elements that are not zero.
enum class ReduceOp { Sum, Product, Max, Min, SumOfSquares, SumOfSizes, Count };

/// Max and Min need real elements, and at least one for each result. Returns false if a floating or
/// complex Product has left the range on the way; a floating `out` then holds nothing of use.
bool reduce_axes(const Tensor& out, const Tensor& x, AxisSet axes, ReduceOp how);

/// The sum divided by `divisor`, for a floating or complex `out`. Only the result can overflow.
void divided_sum(const Tensor& out, const Tensor& x, AxisSet axes, double divisor);

/// A new tensor with the sums along the first axis, which holds partial sums.
Tensor sum_of_parts(const Tensor& parts);

/// `count` blocks, each of `length` rows of `width` contiguous elements. The rows of a block are
/// reduced into one row of the contiguous `out`. Distances are in elements, and a complex number
/// counts as two.
struct ReduceBlocks {
  const void* x;
  void* out;
  int64_t count;
  int64_t length;
  int64_t width;
  int64_t row_step;
  int64_t block_step;
  /// Whether `out` holds the results of earlier rows.
  bool continues = false;
};

using ReduceKernel = void (*)(const ReduceBlocks& blocks);

/// For any op in Float32 and Float64, for Sum and Count in Int64, for Max and Min in UInt8, Int32
/// and Int64, and for all but those two in complex dtypes. A complex Product may turn an infinity
/// into NaN, and is null if the instruction set has no vectors.
ReduceKernel vector_reduce_kernel(ReduceOp how, DType dtype);

}  // namespace tapegrad::kernels
