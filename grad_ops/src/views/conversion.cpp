#include "autograd/src/backward/backward_step.h"
#include "autograd/src/forward/forward_step.h"
#include "ops/src/views/nodes.h"

namespace tapegrad {

void CopyNode::backward(BackwardStep& step) {
  if (edges()[0]->dtype() == dtype()) {
    step.send(0, std::move(step.gradient()));
  } else {
    step.send(0, step.grad());
  }
}

void CopyNode::jvp(ForwardStep& step) { step.add(step.take(0)); }

}  // namespace tapegrad
