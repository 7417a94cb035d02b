#include "autograd/src/tape/coupling.h"

#include <algorithm>

namespace tapegrad {
namespace {

Coupling aligned_stacks(const Shape& input_shape, const Shape& result_shape) {
  return Coupling().align(subshape(input_shape, 0, input_shape.ndim() - 2),
                          subshape(result_shape, 0, result_shape.ndim() - 2));
}

}  // namespace

Coupling& Coupling::pair(int64_t input_size, int64_t result_size) {
  if (input_size != result_size && input_size != 1 && result_size != 1) {
    return mix(input_size, result_size);
  }
  if (input_size == 1 && result_size == 1) return *this;
  const bool extends_last = !input.empty() && (input[-1] == 1) == (input_size == 1) &&
                            (result[-1] == 1) == (result_size == 1);
  if (extends_last) {
    input[-1] *= input_size;
    result[-1] *= result_size;
  } else {
    input.push_back(input_size);
    result.push_back(result_size);
  }
  return *this;
}

Coupling& Coupling::align(const Shape& input_shape, const Shape& result_shape) {
  for (int64_t back = std::max(input_shape.ndim(), result_shape.ndim()); back > 0; --back) {
    pair(back <= input_shape.ndim() ? input_shape[-back] : 1,
         back <= result_shape.ndim() ? result_shape[-back] : 1);
  }
  return *this;
}

Coupling Coupling::along(AxisSet axes, const Shape& input_shape, const Shape& result_shape) {
  Coupling coupling;
  for (int64_t axis = 0; axis < input_shape.ndim(); ++axis) {
    const int64_t from = input_shape[axis];
    const int64_t to = result_shape[axis];
    axes.contains(axis) || from != to ? coupling.mix(from, to) : coupling.pair(from, to);
  }
  return coupling;
}

Coupling Coupling::along(int64_t axis, const Shape& input_shape, const Shape& result_shape) {
  AxisSet axes;
  axes.insert(axis);
  return along(axes, input_shape, result_shape);
}

Coupling Coupling::of_matrices(const Shape& input_shape, const Shape& result_shape) {
  return aligned_stacks(input_shape, result_shape)
      .mix(input_shape[-2] * input_shape[-1], result_shape[-2] * result_shape[-1]);
}

Coupling Coupling::of_rows(const Shape& input_shape, const Shape& result_shape) {
  return aligned_stacks(input_shape, result_shape)
      .pair(input_shape[-2], result_shape[-2])
      .mix(input_shape[-1], result_shape[-1]);
}

Coupling Coupling::of_columns(const Shape& input_shape, const Shape& result_shape) {
  return aligned_stacks(input_shape, result_shape)
      .mix(input_shape[-2], result_shape[-2])
      .pair(input_shape[-1], result_shape[-1]);
}

}  // namespace tapegrad
