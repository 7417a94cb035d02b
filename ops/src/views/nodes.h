// Internal interface, open to grad_ops/src/views/.
#pragma once

#include "autograd/src/tape/node.h"
#include "ops/src/common/node_bases.h"

namespace tapegrad {

/// `clone` and `to`.
struct CopyNode final : Elementwise<NodeOf<1>> {
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
};

}  // namespace tapegrad
