#pragma once

#include <tapegrad/tensor.h>

#include "io/src/files/source.h"

namespace tapegrad {

/// Reads one array in the .npy format, and nothing after it.
Tensor read_npy(Source& source);

}  // namespace tapegrad
