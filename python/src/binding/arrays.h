#pragma once

#include <tapegrad/tensor.h>

#include <optional>
#include <string>

#include "python/src/binding/interpreter.h"

// Exchange with NumPy and other array libraries.
namespace tapegrad::python {

/// Borrows the memory of a DLPack capsule, or of an object with `__dlpack__`.
Tensor from_dlpack(nb::handle source);

/// A contiguous copy of an array, a nested list or a number. Without `dtype` an array keeps its
/// own, and Python's floats take `float_dtype` or the default dtype. Errors start with `label`.
Tensor copy_of_array(nb::handle data, const std::string& label, std::optional<DType> dtype,
                     std::optional<DType> float_dtype);

/// Tells the consumer of a DLPack capsule that the memory is its own, if the version allows.
void mark_as_copy(nb::handle capsule);

/// An object that shares x's memory through `__dlpack__` and the buffer protocol.
nb::object share(const Tensor& x);

}  // namespace tapegrad::python
