#pragma once

#include <tapegrad/tensor.h>

#include <string>
#include <string_view>

#include "io/src/files/source.h"
#include "io/src/files/stored_array.h"

namespace tapegrad {

struct NpyHeader {
  StoredArray array;
  bool fortran_order = false;
};

/// Reads all that comes before the elements.
NpyHeader read_npy_header(Source& source);

/// All that comes before x's elements. `what` names x in the DTypeError for BFloat16.
std::string npy_header_for(const Tensor& x, std::string_view what);

}  // namespace tapegrad
