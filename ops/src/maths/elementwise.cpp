#include "ops/src/maths/elementwise.h"

#include <cstring>

#include "tensor/src/core/raw.h"

namespace tapegrad {
namespace {

/// Out of line, so that the common case of equal shapes copies no Shape.
[[gnu::noinline]] Tensor allocate_broadcast(Inputs inputs, DType dtype) {
  Shape shape;
  for (const Input& input : inputs) {
    if (input.tensor != nullptr) shape = broadcast_shapes(shape, input.tensor->shape());
  }
  return allocate(shape, dtype);
}

Tensor allocate_result(Inputs inputs, DType dtype) {
  const Shape* shape = nullptr;
  for (const Input& input : inputs) {
    if (input.tensor == nullptr) continue;
    if (shape != nullptr && *shape != input.tensor->shape()) {
      return allocate_broadcast(inputs, dtype);
    }
    shape = &input.tensor->shape();
  }
  return shape != nullptr ? allocate(*shape, dtype) : allocate_broadcast(inputs, dtype);
}

}  // namespace

DType result_dtype(Inputs inputs) {
  // Bool is the identity of promotion, so it can stand for a category that has no input.
  DType with_axes = DType::Bool;
  DType without_axes = DType::Bool;
  DType numbers = DType::Bool;
  for (const Input& input : inputs) {
    if (input.tensor == nullptr) {
      numbers = promote_types(numbers, default_dtype(*input.number));
    } else {
      DType& rank = input.tensor->ndim() > 0 ? with_axes : without_axes;
      rank = promote_types(rank, input.tensor->dtype());
    }
  }
  const auto outranking = [](DType high, DType low) {
    if (!is_higher_kind(low, high)) return high;
    return is_floating(high) ? promote_types(high, DType::Complex64) : low;
  };
  return outranking(with_axes, outranking(without_axes, numbers));
}

DType fitting_dtype(Inputs inputs) {
  const DType dtype = result_dtype(inputs);
  if (!is_integer(dtype)) return dtype;
  for (const Input& input : inputs) {
    if (input.tensor == nullptr) {
      check_fits(*input.number, dtype);
    } else if (input.tensor->ndim() == 0) {
      check_fits(input.tensor->item<int64_t>(), dtype);
    }
  }
  return dtype;
}

Tensor compute(const kernels::ElementLoop& loop, DType result, Inputs inputs) {
  Tensor out = allocate_result(inputs, result);
  kernels::map(loop, out, inputs);
  return out;
}

bool is_all_true(const Tensor& flags) {
  return flags.numel() == 0 ||
         std::memchr(bytes_of(flags), 0, static_cast<size_t>(flags.numel())) == nullptr;
}

}  // namespace tapegrad
