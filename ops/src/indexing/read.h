// Internal interface, open to grad_ops/src/indexing/.
#pragma once

#include <tapegrad/tensor.h>

#include "tensor/src/indexing/selection.h"

namespace tapegrad {

/// The primitive behind every indexed read: a copy of the selected elements, or of all if null.
Tensor read(const Tensor& x, Ref<Selection> selection);

}  // namespace tapegrad
