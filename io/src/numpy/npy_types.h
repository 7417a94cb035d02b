#pragma once

#include <tapegrad/dtype.h>

#include <string_view>

#include "io/src/files/stored_array.h"

namespace tapegrad {

/// Sets the array's type and byte order, or its refusal, from a string that `numpy.dtype` takes.
void parse_descr(std::string_view descr, StoredArray& array);

/// Null if NumPy lacks the dtype.
const StoredType* npy_type(DType dtype);

}  // namespace tapegrad
