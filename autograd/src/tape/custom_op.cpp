#include <tapegrad/custom_op.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/tape/record.h"
#include "tensor/src/core/raw_access.h"
#include "tensor/src/diagnostics/warn.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {

struct detail::CustomDefinition {
  const char* name;
  CustomOp::Function forward;
  CustomOp::Function backward;
  CustomOpOptions options;
};

struct detail::CustomContextAccess {
  static std::vector<bool>& needs_grad(CustomContext& context) { return context.needs_grad_; }
};

namespace {

using Definition = std::shared_ptr<const detail::CustomDefinition>;

/// One output of a custom op with several. It hands its gradient to the op's node.
struct CustomOutputNode final : NodeOf<1> {
  explicit CustomOutputNode(size_t output) : index(output) {}
  void backward(BackwardStep& step) override { step.send_part(index, step.grad()); }

  size_t index;
};

Edge output_node(Node& op, size_t output, const Shape& shape, DType dtype) {
  auto node = make_ref<CustomOutputNode>(output);
  node->edges()[0] = Edge::share(&op);
  node->set_metadata(op.name(), shape, dtype);
  return node;
}

/// Stands for a once_differentiable backward. It has edges to all that its results depend on, so a
/// pass runs it just when it would need their derivative.
struct UnrecordedBackwardNode final : Node {
  std::span<Edge> edges() override { return inputs; }
  void backward(BackwardStep& /*step*/) override {
    throw AutogradError(join(name(), ": it is once_differentiable, and this pass needs its second ",
                             "derivative; write its backward with tapegrad's ops and drop the ",
                             "mark, or detach() the gradient"));
  }

  PoolVector<Edge> inputs;
};

class CustomOpNode final : public ListNode {
 public:
  CustomOpNode(Definition definition, CustomContext& context, const std::vector<Tensor>& inputs,
               const std::vector<Tensor>& outputs)
      : definition_(std::move(definition)),
        state_(std::move(context.state())),
        saved_(context.saved_tensors().size()) {
    may_save = !saved_.empty();
    connect(inputs);
    for (const Tensor& output : outputs) outputs_.push_back({output.shape(), output.dtype()});
    save_all(context.saved_tensors(), inputs, outputs);
    const bool single = outputs.size() == 1;
    set_metadata(definition_->name, single ? outputs[0].shape() : Shape(), outputs[0].dtype());
  }

  void for_each_saved(SavedVisitor visit) override {
    for (SavedTensor& tensor : saved_) visit(tensor);
  }

  Edge edge_of_output(size_t output) {
    if (!is_differentiable(outputs_[output].dtype)) return nullptr;
    if (outputs_.size() == 1) return Edge::share(this);
    return output_node(*this, output, outputs_[output].shape, outputs_[output].dtype);
  }

  void backward(BackwardStep& step) override {
    const auto inputs = static_cast<int64_t>(edges().size());
    CustomContext context;
    context.state() = state_;
    context.save_for_backward(unpack_all());
    for (int64_t input = 0; input < inputs; ++input) {
      detail::CustomContextAccess::needs_grad(context).push_back(step.needs(input));
    }
    std::vector<Tensor> gradients = call_backward(context, step);
    if (gradients.size() != edges().size()) {
      throw AutogradError(join(name(), ": its backward returned ", gradients.size(),
                               " gradients for ", inputs, " inputs; return one for each, ",
                               "undefined where there is none"));
    }
    for (int64_t input = 0; input < inputs; ++input) {
      Tensor& gradient = gradients[static_cast<size_t>(input)];
      if (!gradient.defined() || !step.needs(input)) continue;
      if (!broadcasts_to(step.input_shape(input), gradient.shape())) {
        throw ShapeError(join(name(), ": its backward returned shape ", gradient.shape(),
                              " for input ", input, ", which needs ", step.input_shape(input)));
      }
      step.send(input, std::move(gradient));
    }
  }

 private:
  // What a saved tensor is, if it is not the output of that number.
  static constexpr int64_t kInput = -1;
  static constexpr int64_t kOther = -2;

  struct Output {
    Shape shape;
    DType dtype;
  };

  void save_all(const std::vector<Tensor>& tensors, const std::vector<Tensor>& inputs,
                const std::vector<Tensor>& outputs) {
    if (tensors.empty()) return;
    std::unordered_map<const void*, int64_t> roles;
    for (const Tensor& input : inputs) roles.emplace(&header_of(input), kInput);
    for (size_t i = 0; i < outputs.size(); ++i) roles.emplace(&header_of(outputs[i]), i);
    roles_.assign(tensors.size(), kOther);
    for (size_t slot = 0; slot < tensors.size(); ++slot) {
      const Tensor& x = tensors[slot];
      if (!x.defined()) continue;
      const int64_t role = roles_[slot] = roles.emplace(&header_of(x), kOther).first->second;
      saved_[slot].save(x, role == kInput ? edge_of(x) : nullptr);
      saved_an_intermediate_ |= role == kOther && is_differentiable(x.dtype());
    }
  }

  std::vector<Tensor> call_backward(CustomContext& context, BackwardStep& step) {
    const std::vector<Tensor> incoming = output_gradients(step);
    if (!thread_state.grad_enabled) return definition_->backward(context, incoming);
    if (definition_->options.once_differentiable) return call_unrecorded(context, incoming);

    // With nothing from forward and constant gradients, constant results are right.
    const bool expects_history = !saved_.empty() || state_.has_value() || is_recorded(incoming);
    const uint64_t raw_accesses = raw_access_count;
    std::vector<Tensor> gradients = definition_->backward(context, incoming);
    bool lacks_history = saved_an_intermediate_ || raw_access_count != raw_accesses;
    for (size_t input = 0; expects_history && input < gradients.size(); ++input) {
      const Tensor& gradient = gradients[input];
      lacks_history |= context.needs_grad(input) && gradient.defined() && !is_tracked(gradient);
    }
    if (lacks_history) {
      const ScopedValue op(thread_state.op, name());
      warn(
          "its backward was not all recorded, so a higher derivative takes that part for a "
          "constant, which is right only if the op is linear there. Write the backward with "
          "tapegrad's ops on the saved inputs and outputs, or mark the op once_differentiable");
    }
    return gradients;
  }

  std::vector<Tensor> call_unrecorded(CustomContext& context, const std::vector<Tensor>& incoming) {
    const auto unrecorded = make_ref<UnrecordedBackwardNode>();
    unrecorded->inputs.assign(edges().begin(), edges().end());
    for (const Tensor& gradient : incoming) unrecorded->inputs.push_back(edge_of(gradient));
    unrecorded->set_metadata(name(), Shape(), dtype());

    const ScopedValue recording(thread_state.grad_enabled, false);
    std::vector<Tensor> gradients = definition_->backward(context, incoming);
    for (size_t input = 0; input < gradients.size(); ++input) {
      Tensor& gradient = gradients[input];
      if (!gradient.defined() || !is_differentiable(gradient.dtype())) continue;
      gradient = gradient.detach();
      set_history(gradient, output_node(*unrecorded, input, gradient.shape(), gradient.dtype()));
    }
    return gradients;
  }

  std::vector<Tensor> unpack_all() {
    std::vector<Tensor> tensors(saved_.size());
    for (size_t slot = 0; slot < saved_.size(); ++slot) {
      if (!saved_[slot].was_saved()) continue;
      const Edge edge = roles_[slot] < 0 ? Edge::share(saved_[slot].edge())
                                         : edge_of_output(static_cast<size_t>(roles_[slot]));
      tensors[slot] = saved_[slot].unpack(name(), edge.get());
    }
    return tensors;
  }

  /// Contiguous and owned, so that users' kernels may read and write them as plain arrays.
  std::vector<Tensor> output_gradients(BackwardStep& step) const {
    if (outputs_.size() == 1) return {step.gradient().take_owned()};
    std::vector<Tensor> gradients;
    for (size_t output = 0; output < outputs_.size(); ++output) {
      const bool arrived = output < step.parts().size() && step.parts()[output].defined();
      gradients.push_back(arrived
                              ? step.parts()[output].clone()
                              : kernels::filled(outputs_[output].shape, 0, outputs_[output].dtype));
    }
    return gradients;
  }

  Definition definition_;
  std::any state_;
  PoolVector<SavedTensor> saved_;
  PoolVector<int64_t> roles_;
  PoolVector<Output> outputs_;
  bool saved_an_intermediate_ = false;
};

/// The addresses of some tensors' storages, as disjoint ranges.
class UsedMemory {
 public:
  /// Adds x's storage, and returns whether any of it was there already.
  bool add(const Tensor& x) {
    const Storage& storage = *impl(x).storage;
    auto begin = reinterpret_cast<uintptr_t>(storage.data);
    uintptr_t end = begin + std::max<size_t>(storage.bytes, 1);
    const size_t count = begins_by_end_.size();
    auto next = begins_by_end_.upper_bound(begin);
    for (; next != begins_by_end_.end() && next->second < end; next = begins_by_end_.erase(next)) {
      begin = std::min(begin, next->second);
      end = std::max(end, next->first);
    }
    begins_by_end_.emplace(end, begin);
    return begins_by_end_.size() <= count;
  }

 private:
  std::map<uintptr_t, uintptr_t> begins_by_end_;
};

std::vector<Tensor> run_forward(const detail::CustomDefinition& definition, CustomContext& context,
                                const std::vector<Tensor>& inputs) {
  PoolVector<int64_t> versions;
  for (const Tensor& input : inputs) {
    detail::CustomContextAccess::needs_grad(context).push_back(is_recorded({input}));
    versions.push_back(input.version());
  }
  std::vector<Tensor> outputs;
  {
    const CallbackScope callback;
    const ScopedValue unrecorded(thread_state.grad_enabled, false);
    const ScopedValue no_inner_anomaly_checks(thread_state.detect_anomaly, false);
    outputs = definition.forward(context, inputs);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (context.needs_grad(i) && inputs[i].version() != versions[i]) {
      fail<AutogradError>("its forward wrote to input ", i, "; write to a clone() of it");
    }
  }
  return outputs;
}

}  // namespace

CustomOp::CustomOp(const std::string& name, Function forward, Function backward,
                   const CustomOpOptions& options) {
  if (!forward || !backward) {
    throw ValueError(join("CustomOp: ", name, " has an empty forward or backward; pass both"));
  }
  definition_ = std::make_shared<detail::CustomDefinition>(
      detail::CustomDefinition{intern(name), std::move(forward), std::move(backward), options});
}

std::vector<Tensor> CustomOp::operator()(const std::vector<Tensor>& inputs) const {
  if (!definition_) throw ValueError("CustomOp: it was moved from; call the one it was moved to");
  const OpScope scope(definition_->name, inputs);
  CustomContext context;
  const std::vector<Tensor> outputs = run_forward(*definition_, context, inputs);

  std::vector<Tensor> results;
  UsedMemory used;
  for (const Tensor& input : inputs) used.add(input);
  for (const Tensor& output : outputs) {
    results.push_back(used.add(output) ? kernels::copy_of(output) : output.detach());
    check_for_anomaly(results.back());
  }
  if (outputs.empty() || !is_recorded(inputs)) return results;

  const auto node = make_ref<CustomOpNode>(definition_, context, inputs, outputs);
  for (size_t output = 0; output < results.size(); ++output) {
    if (Edge edge = node->edge_of_output(output)) set_history(results[output], std::move(edge));
  }
  return results;
}

}  // namespace tapegrad
