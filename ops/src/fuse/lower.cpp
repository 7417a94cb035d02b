#include <tapegrad/autograd.h>

#include <algorithm>
#include <unordered_map>

#include "ops/src/fuse/loop_graph.h"
#include "ops/src/fuse/loop_recorder.h"
#include "tensor/src/diagnostics/op_interceptor.h"

namespace tapegrad {
namespace {

/// While it lives, the element-wise kernels of this thread add to a graph instead of running. A
/// tensor stands for the value that was last written to its memory, or else for the constant there.
class Lowering final : public LoopRecorder {
 public:
  Tensor add_input(const Shape& shape, DType dtype, bool is_single) {
    Tensor x = allocate(shape, dtype);
    bind(x, graph.input(dtype, is_single));
    return x;
  }

  LoopGraph::Id value_of(const Tensor& x) {
    const auto found = variables_.find(bytes_of(x));
    return found != variables_.end() ? found->second.value : graph.constant(x.dtype(), bytes_of(x));
  }

  bool is_variable(const Tensor& x) const override { return variables_.contains(bytes_of(x)); }

  bool record_loop(const kernels::ElementLoop& loop, const Tensor& out,
                   kernels::Inputs inputs) override {
    if (std::none_of(inputs.begin(), inputs.end(), [&](const kernels::Input& input) {
          return input.tensor != nullptr && is_variable(*input.tensor);
        })) {
      variables_.erase(bytes_of(out));
      return false;
    }
    std::vector<LoopGraph::Id> operands;
    for (const kernels::Input& input : inputs) {
      const DType dtype = loop.reads[operands.size()];
      operands.push_back(input.tensor != nullptr ? graph.cast(value_of(*input.tensor), dtype)
                                                 : constant(*input.number, dtype));
    }
    bind(out, graph.cast(graph.loop(loop, operands), out.dtype()));
    return true;
  }

  void record_cast(const Tensor& out, const Tensor& x) override {
    bind(out, graph.cast(value_of(x), out.dtype()));
  }
  void record_check(const Tensor& flags) override { graph.check(value_of(flags)); }

  LoopGraph graph;

 private:
  struct Variable {
    /// Keeps the address from being used again.
    Tensor memory;
    LoopGraph::Id value;
  };

  void bind(const Tensor& x, LoopGraph::Id value) { variables_[bytes_of(x)] = {x, value}; }

  LoopGraph::Id constant(const Scalar& number, DType dtype) {
    return visit_dtype(dtype, [&]<class T>() {
      const T element = number.to<T>();
      return graph.constant(dtype, &element);
    });
  }

  std::unordered_map<const std::byte*, Variable> variables_;
  CountedTracer counted_;
  ScopedValue<LoopRecorder*> lowering_{loop_recorder, this};
  ScopedValue<bool> unprofiled_{thread_state.in_backward_rule, true};
  ScopedValue<bool> unwatched_{thread_state.detect_anomaly, false};
};

/// The rules tell a broadcast operand by its shape.
Shape lowered_shape(const InputKind& kind, bool is_broadcast) {
  return filled_shape(kind.has_axes ? (is_broadcast ? 1 : 2) : 0, 1);
}

}  // namespace

Program lower(FunctionRef<TensorList(TensorSpan)> function, std::span<const InputKind> kinds,
              const Goal& goal) {
  if (kinds.size() >= kernels::kMaxArrays) return {};
  Lowering lowering;
  std::vector<Tensor> inputs;
  std::vector<Tensor> tracked;
  for (const InputKind& kind : kinds) {
    const size_t i = inputs.size();
    inputs.push_back(lowering.add_input(lowered_shape(kind, contains(goal.broadcast, i)),
                                        kind.dtype, !kind.has_axes));
    if (contains(goal.gradients, i)) tracked.push_back(inputs[i].requires_grad_());
  }
  const ScopedValue recording(thread_state.grad_enabled, !tracked.empty());
  const std::vector<Tensor> outputs = function(inputs).tensors();
  std::vector<LoopGraph::Wanted> wanted;
  if (tracked.empty()) {
    for (const Tensor& output : outputs)
      wanted.push_back({lowering.value_of(output), goal.is_summed});
    return lowering.graph.compile(wanted, false);
  }

  // The forward program has passed these.
  lowering.graph.drop_checks();
  std::vector<Tensor> seeds;
  seeds.reserve(outputs.size());
  for (const Tensor& output : outputs) {
    seeds.push_back(
        lowering.add_input(output.shape(), output.dtype(), goal.is_summed || output.ndim() == 0));
  }
  const std::vector<Tensor> gradients = grad(outputs, tracked, {.grad_outputs = seeds});
  for (size_t i = 0; i < tracked.size(); ++i) {
    const LoopGraph::Id value = lowering.value_of(gradients[i]);
    const bool is_summed = tracked[i].ndim() < 2;
    wanted.push_back({is_summed ? lowering.graph.unrounded(value) : value,
                      tracked[i].ndim() == 0 && is_floating(tracked[i].dtype())});
  }
  return lowering.graph.compile(wanted, true);
}

}  // namespace tapegrad
