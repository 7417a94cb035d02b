#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "tests/ops/table/op_table.h"

// What the op table's driver does with a sample.
namespace test {

/// The dtypes in a set, in order.
std::vector<DType> each_of(DTypes set);

/// The same values each time. Indices are Int32 with the narrower dtypes and Int64 with the rest.
Tensors draw(const Sample& sample, DType dtype);

Arrays to_arrays(const Tensors& tensors);

/// Converts the sample's `numbers`, and leaves the other operands.
Tensors with_dtype(const Sample& sample, Tensors operands, DType dtype);

/// The places of the operands that get a gradient.
std::vector<size_t> differentiable_places(const Sample& sample);

/// Whether the row's result has the shape and dtype of its first operand.
bool fits_in_place(const Row& row, const Tensors& operands);

/// A few roundings of the dtype, or zero if it is exact.
double tolerance_of(DType dtype);

/// Element by element `is_close` within the dtype's tolerance, after rounding `expected` to it.
testing::AssertionResult all_close(const Tensors& actual, const Tensors& expected,
                                   double scale = 1);
testing::AssertionResult all_identical(const Tensors& actual, const Tensors& expected);

/// Weights shaped like `x` that every floating dtype holds exactly.
Tensor weights_like(const Tensor& x, uint64_t seed);

struct Pass {
  /// The operands to track, and to return gradients for.
  std::vector<size_t> places = {};
  /// Of the gradients that are sent in.
  Layout layout = Layout::Contiguous;
  bool create_graph = false;
};

/// The gradients of the results, each weighted by `weights_like(result, its place)`.
Tensors gradients(const Call& call, Tensors operands, const Pass& pass);

}  // namespace test
