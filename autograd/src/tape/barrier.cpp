#include "autograd/src/tape/barrier.h"

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/tape/history.h"
#include "tensor/src/diagnostics/warn.h"

namespace tapegrad {
namespace {

class BarrierNode final : public Node {
 public:
  BarrierNode(bool refuses, PoolVector<Edge> inputs)
      : refuses_(refuses), inputs_(std::move(inputs)) {
    kind = Kind::Barrier;
  }

  std::span<Edge> edges() override { return inputs_; }

  void backward(BackwardStep& /*step*/) override {
    const ScopedValue op(thread_state.op, name());
    if (refuses_) {
      fail<AutogradError>(
          "it is once_differentiable, and this pass needs its second derivative; write its "
          "backward with tapegrad's ops and drop the mark, or detach() the gradient");
    }
    warn(
        "its backward was not all recorded, so this higher derivative takes that part for a "
        "constant, which is right only if the op is linear there. Write the backward with "
        "tapegrad's ops on the saved inputs and outputs, or mark the op once_differentiable");
  }

 private:
  bool refuses_;
  PoolVector<Edge> inputs_;
};

/// Its edges are the gradient's own, and the barrier.
struct BehindBarrierNode final : NodeOf<2> {
  void backward(BackwardStep& step) override { step.send(0, std::move(step.gradient())); }
};

}  // namespace

Edge make_barrier(const char* op, bool refuses, PoolVector<Edge> inputs) {
  auto node = make_ref<BarrierNode>(refuses, std::move(inputs));
  node->set_metadata(op, Shape(), DType::Float32);
  return node;
}

Tensor behind_barrier(const Tensor& gradient, const Edge& barrier) {
  auto node = make_ref<BehindBarrierNode>();
  node->edges()[0] = edge_of(gradient);
  node->edges()[1] = barrier;
  node->set_metadata(barrier->name(), gradient.shape(), gradient.dtype());
  Tensor result = alias(gradient, layout_of(gradient));
  set_history(result, std::move(node));
  return result;
}

}  // namespace tapegrad
