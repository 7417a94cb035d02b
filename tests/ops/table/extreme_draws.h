#pragma once

#include <string>
#include <vector>

#include "tests/ops/table/op_table.h"

// Turns a row's ordinary sample into operands at the edges of a dtype's range.
namespace test {

/// The limits of a floating dtype, or of a complex one's parts, as powers of two.
struct Format {
  explicit Format(DType dtype);

  int digits;
  /// Normal numbers lie in [2^lowest, 2^highest).
  int lowest;
  int highest;
};

/// What a call and its backward pass take.
struct Arguments {
  Arrays operands;
  /// The gradient that is sent in for each result.
  Arrays weights;
};

struct ExtremeDraw {
  Extremes kind;
  std::string name;
  Arguments arguments;
};

/// The same draws each time, rounded to `dtype`. Only the sample's `numbers` and the weights differ
/// from `ordinary`.
std::vector<ExtremeDraw> extreme_draws(const Sample& sample, const Arguments& ordinary,
                                       DType dtype);

/// `value * 2^exponent`.
Value scaled(Value value, int exponent);

}  // namespace test
