// Internal interface, open to grad_ops/src/views/.
#pragma once

#include "autograd/src/tape/node.h"

namespace tapegrad {

/// `clone` and `to`.
struct CopyNode final : NodeOf<1> {
  void backward(BackwardStep& step) override;
};

}  // namespace tapegrad
