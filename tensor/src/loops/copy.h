// Internal interface, open to all higher layers.
#pragma once

#include <tapegrad/tensor.h>

// Raw kernels check nothing and record nothing. They write only to memory that is new, or that a
// PendingWrite covers.
namespace tapegrad::kernels {

/// Copies `from`, which broadcasts and is converted, to `to`. They must not overlap.
void copy(const Tensor& to, const Tensor& from);

void fill(const Tensor& to, const Scalar& value);

/// A new contiguous tensor with x's values.
Tensor copy_of(const Tensor& x);
Tensor copy_of(const Tensor& x, DType dtype);

/// A new contiguous tensor with one value throughout.
Tensor filled(const Shape& shape, const Scalar& value, DType dtype);

bool has_nan(const Tensor& x);

}  // namespace tapegrad::kernels
