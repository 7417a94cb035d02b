#include "autograd/src/custom_ops/custom_op_node.h"

#include <algorithm>
#include <unordered_map>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/forward/forward_step.h"
#include "autograd/src/tape/record.h"
#include "tensor/src/core/raw_access.h"
#include "tensor/src/diagnostics/warn.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// One output of a custom op with several. It hands its gradient to the op's node.
struct CustomOutputNode final : NodeOf<1> {
  explicit CustomOutputNode(size_t output) : index(output) { kind = Kind::Custom; }
  void backward(BackwardStep& step) override { step.send_part(index, step.grad()); }
  void jvp(ForwardStep& step) override {
    if (const Tensor& part = step.parts_of(0)[index]; part.defined()) step.add(part);
  }

  size_t index;
};

Edge output_node(Node& op, size_t output, const Shape& shape, DType dtype) {
  auto node = make_ref<CustomOutputNode>(output);
  node->edges()[0] = Edge::share(&op);
  node->set_metadata(op.name(), shape, dtype);
  return node;
}

/// Stands for a once_differentiable rule. It has edges to all that its results depend on, so a pass
/// runs it just when it would need their derivative.
struct UnrecordedRuleNode final : Node {
  UnrecordedRuleNode() { kind = Kind::Custom; }
  std::span<Edge> edges() override { return inputs; }
  void backward(BackwardStep& /*step*/) override { refuse(); }
  void jvp(ForwardStep& /*step*/) override { refuse(); }

  [[noreturn]] void refuse() const {
    throw AutogradError(join(name(), ": it is once_differentiable, and this pass needs its second ",
                             "derivative; write its backward with tapegrad's ops and drop the ",
                             "mark, or detach() the gradient"));
  }

  PoolVector<Edge> inputs;
};

}  // namespace

bool detail::is_for_higher_derivative(const CustomContext& context) {
  return context.*CustomContextAccess::kForHigherDerivative;
}

CustomOpNode::CustomOpNode(std::shared_ptr<const detail::CustomDefinition> definition,
                           CustomContext& context, const Tensors& inputs, const Tensors& outputs)
    : definition_(std::move(definition)),
      state_(std::move(context.state())),
      saved_(context.saved_tensors().size()) {
  kind = Kind::Custom;
  may_save = !saved_.empty();
  connect(inputs);
  for (const Tensor& output : outputs) outputs_.push_back({output.shape(), output.dtype()});
  if (definition_->options.jvp) {
    for (const Tensor& input : inputs) inputs_.push_back({input.shape(), input.dtype()});
  }
  save_all(context.saved_tensors(), inputs, outputs);
  const bool single = outputs.size() == 1;
  set_metadata(definition_->name, single ? outputs[0].shape() : Shape(), outputs[0].dtype());
}

Edge CustomOpNode::edge_of_output(size_t output) {
  if (!is_differentiable(outputs_[output].dtype)) return nullptr;
  if (outputs_.size() == 1) return Edge::share(this);
  return output_node(*this, output, outputs_[output].shape, outputs_[output].dtype);
}

void CustomOpNode::save_all(const Tensors& tensors, const Tensors& inputs, const Tensors& outputs) {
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

CustomContext CustomOpNode::context_for(FunctionRef<bool(int64_t)> needs_grad) {
  Tensors tensors(saved_.size());
  for (size_t slot = 0; slot < saved_.size(); ++slot) {
    if (!saved_[slot].was_saved()) continue;
    const Edge edge = roles_[slot] < 0 ? Edge::share(saved_[slot].edge())
                                       : edge_of_output(static_cast<size_t>(roles_[slot]));
    tensors[slot] = saved_[slot].unpack(name(), edge.get());
  }
  CustomContext context;
  context.state() = state_;
  context.save_for_backward(std::move(tensors));
  for (int64_t input = 0; input < std::ssize(edges()); ++input) {
    detail::CustomContextAccess::needs_grad(context).push_back(needs_grad(input));
  }
  context.*detail::CustomContextAccess::kForHigherDerivative =
      thread_state.grad_enabled && !definition_->options.once_differentiable;
  return context;
}

std::vector<Tensor> CustomOpNode::call_rule(const CustomFunction& rule, CustomContext& context,
                                            const Tensors& incoming) {
  if (!thread_state.grad_enabled) return rule(context, incoming);
  if (definition_->options.once_differentiable) return call_unrecorded(rule, context, incoming);

  // With nothing from forward and constant gradients, constant results are right.
  const bool expects_history =
      !saved_.empty() || state_.has_value() ||
      std::ranges::any_of(incoming, [](const Tensor& x) { return x.defined() && is_tracked(x); });
  const bool is_backward = &rule == &definition_->backward;
  const uint64_t raw_accesses = raw_access_count;
  Tensors results = rule(context, incoming);
  bool lacks_history = saved_an_intermediate_ || raw_access_count != raw_accesses;
  for (size_t i = 0; expects_history && i < results.size(); ++i) {
    const bool is_used = !is_backward || context.needs_grad(i);
    lacks_history |= is_used && results[i].defined() && !is_tracked(results[i]);
  }
  if (lacks_history) warn_of_unrecorded(is_backward ? "backward" : "jvp");
  return results;
}

std::vector<Tensor> CustomOpNode::call_unrecorded(const CustomFunction& rule,
                                                  CustomContext& context, const Tensors& incoming) {
  const auto unrecorded = make_ref<UnrecordedRuleNode>();
  unrecorded->inputs.assign(edges().begin(), edges().end());
  for (const Tensor& x : incoming) {
    if (x.defined()) unrecorded->inputs.push_back(edge_of(x));
  }
  unrecorded->set_metadata(name(), Shape(), dtype());

  const ScopedValue recording(thread_state.grad_enabled, false);
  Tensors results = rule(context, incoming);
  for (size_t i = 0; i < results.size(); ++i) {
    Tensor& result = results[i];
    if (!result.defined() || !is_differentiable(result.dtype())) continue;
    result = result.detach();
    set_history(result, output_node(*unrecorded, i, result.shape(), result.dtype()));
  }
  return results;
}

void CustomOpNode::warn_of_unrecorded(const char* rule) const {
  const ScopedValue op(thread_state.op, name());
  warn("its ", rule, " was not all recorded, so a higher derivative takes that part for a ",
       "constant, which is right only if the op is linear there. Write the ", rule, " with ",
       "tapegrad's ops on the saved inputs and outputs, or mark the op once_differentiable");
}

/// Contiguous and owned, so that users' kernels may read and write them as plain arrays.
std::vector<Tensor> CustomOpNode::output_gradients(BackwardStep& step) const {
  if (outputs_.size() == 1) {
    return {step.strong_zero() ? step.grad().clone() : step.gradient().take_owned()};
  }
  Tensors gradients;
  for (size_t output = 0; output < outputs_.size(); ++output) {
    const bool arrived = output < step.parts().size() && step.parts()[output].defined();
    gradients.push_back(arrived
                            ? step.parts()[output].clone()
                            : kernels::filled(outputs_[output].shape, 0, outputs_[output].dtype));
  }
  return gradients;
}

void CustomOpNode::check_gradients(const Tensors& gradients, const CustomContext& context) {
  if (gradients.size() != edges().size()) {
    throw AutogradError(join(name(), ": its backward returned ", gradients.size(),
                             " gradients for ", edges().size(), " inputs; return one for each, ",
                             "undefined where there is none"));
  }
  for (size_t input = 0; input < gradients.size(); ++input) {
    if (!gradients[input].defined() || !context.needs_grad(input)) continue;
    if (!broadcasts_to(edges()[input]->shape(), gradients[input].shape())) {
      throw ShapeError(join(name(), ": its backward returned shape ", gradients[input].shape(),
                            " for input ", input, ", which needs ", edges()[input]->shape()));
    }
  }
}

void CustomOpNode::backward(BackwardStep& step) {
  CustomContext context = context_for([&](int64_t input) { return step.needs(input); });
  const bool is_witnessed = witnessed_call >= 0 && witness != nullptr;
  Tensors gradients;
  {
    const Tensors incoming = output_gradients(step);
    if (is_witnessed) witness->on_custom_incoming(witnessed_call, incoming);
    gradients = call_rule(definition_->backward, context, incoming);
  }
  check_gradients(gradients, context);
  if (is_witnessed) witness->on_custom_outgoing(witnessed_call, gradients);
  if (step.strong_zero()) {
    apply_strong_zeros(gradients, context_for([&](int64_t input) { return step.needs(input); }),
                       step);
  }
  for (int64_t input = 0; Tensor & gradient : gradients) {
    if (gradient.defined()) step.send(input, std::move(gradient));
    ++input;
  }
}

}  // namespace tapegrad
