// Internal interface, open to grad_ops/.
#pragma once

#include <tapegrad/tensor.h>

#include "tensor/src/core/layout.h"

// Each kernel reduces `axes` of x into `out`, which is contiguous and may have any shape with the
// right number of elements.
namespace tapegrad::kernels {

enum class ReduceOp { Sum, Product, Max, Min };

/// Max and Min need real elements, and at least one for each result. Returns false if a floating
/// Sum or Product may have left the range on the way.
bool reduce_axes(const Tensor& out, const Tensor& x, AxisSet axes, ReduceOp how);

/// Squares, or only the numbers below one.
enum class Terms { Plain, Squares, Fractions };

/// The sum of such terms, in x's own dtype, which is no 16-bit float. Each part of a complex number
/// is taken alone.
void sum_terms(const Tensor& out, const Tensor& x, AxisSet axes, Terms terms);

/// The sum divided by `divisor`, for a floating or complex `out`. Only the result can overflow.
void divided_sum(const Tensor& out, const Tensor& x, AxisSet axes, double divisor);

/// A new tensor with the sums along the first axis, which holds partial sums.
Tensor sum_of_parts(const Tensor& parts);

/// The first position of the Max or Min, where a NaN beats any number.
void find_extreme(const Tensor& out, const Tensor& x, AxisSet axes, ReduceOp how);

/// The axes that are kept, in order, and then those that are reduced.
Shape reduced_axes_last(int64_t rank, AxisSet axes);

/// `count` blocks [length, inner] that lie side by side. The first `width` columns of each are
/// reduced into one row of `out`, whose rows are `inner` apart too.
template <class T>
struct ReduceBlocks {
  const T* x;
  T* out;
  int64_t count;
  int64_t length;
  int64_t inner;
  int64_t width;
};

/// Returns what `reduce_axes` does.
template <class T>
using ReduceKernel = bool (*)(const ReduceBlocks<T>& blocks);

/// The vector kernels for float and double.
template <class T>
struct ReduceKernels {
  ReduceKernel<T> sum;
  ReduceKernel<T> sum_of_squares;
  ReduceKernel<T> sum_of_fractions;
  ReduceKernel<T> max;
  ReduceKernel<T> min;

  static ReduceKernels best();
};

}  // namespace tapegrad::kernels
