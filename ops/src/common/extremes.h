#pragma once

#include <tapegrad/indexing.h>

#include "tensor/src/diagnostics/fail.h"

namespace tapegrad {

constexpr bool is_extreme(Reduce reduce) {
  return reduce == Reduce::Amax || reduce == Reduce::Amin;
}

/// Throws DTypeError for an extreme of complex numbers.
inline void check_reducible(DType dtype, Reduce reduce) {
  if (is_extreme(reduce) && is_complex(dtype)) {
    fail<DTypeError>(dtype, " has no order, so no Amin or Amax; use a real dtype");
  }
}

}  // namespace tapegrad
