#pragma once

#include <cstdint>

#include "tensor/src/core/layout.h"

namespace tapegrad {

// Note [Couplings]
// A Coupling says which elements of a node's result can depend on which elements of one input. It
// reshapes the two to one rank, and elements are coupled if they meet when those are broadcast:
//
//     x + bias           bias [1, C]      result [N, C]
//     sum(x, 1)          x    [N, C]      result [N, 1]
//     softmax(x, 1)      x    [N, C, 1]   result [N, 1, C]
//
// It may say too much, but never too little. Sparsity patterns follow couplings forwards. They also
// tell where a strong zero applies, and whether a node mixes the samples of a batch.
struct Coupling {
  Shape input;
  Shape result;

  /// Each appends axes. Sizes that do not broadcast are mixed.
  Coupling& pair(int64_t input_size, int64_t result_size);
  /// Each of these positions in the result depends on each of those in the input.
  Coupling& mix(int64_t input_size, int64_t result_size) {
    return pair(input_size, 1).pair(1, result_size);
  }
  /// Pairs axes from the last, as broadcasting does.
  Coupling& align(const Shape& input_shape, const Shape& result_shape);

  /// For shapes of one rank: mixes along `axes` and wherever the sizes differ.
  static Coupling along(AxisSet axes, const Shape& input_shape, const Shape& result_shape);
  static Coupling along(int64_t axis, const Shape& input_shape, const Shape& result_shape);
  /// Aligns the axes before the last two, and mixes each matrix with its result.
  static Coupling of_matrices(const Shape& input_shape, const Shape& result_shape);
  /// The same, but each row, or each column, is mixed only with the result's.
  static Coupling of_rows(const Shape& input_shape, const Shape& result_shape);
  static Coupling of_columns(const Shape& input_shape, const Shape& result_shape);
};

}  // namespace tapegrad
