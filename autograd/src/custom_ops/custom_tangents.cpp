// What needs the tangents of a custom op's rules. Users' rules take one tangent at a time.

#include <tapegrad/autograd.h>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/custom_ops/custom_op_node.h"
#include "autograd/src/forward/forward_step.h"
#include "autograd/src/tape/record.h"
#include "autograd/src/upcalls.h"
#include "tensor/src/core/raw_access.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {

void CustomOpNode::jvp(ForwardStep& step) {
  const std::vector<Tensors> found =
      definition_->options.jvp ? tangents_from_jvp(step) : tangents_from_backward(step);
  PoolVector<Tensor> batches(outputs_.size());
  for (size_t output = 0; output < outputs_.size(); ++output) {
    const auto& [shape, dtype] = outputs_[output];
    if (!is_differentiable(dtype)) continue;
    Tensors rows;
    for (const Tensors& tangents : found) {
      const Tensor& row = tangents[output];
      rows.push_back(row.defined() ? row.to(dtype) : kernels::filled(shape, 0, dtype));
    }
    batches[output] = upcalls::stack(rows);
  }
  outputs_.size() == 1 ? step.add(std::move(batches[0])) : step.parts().swap(batches);
}

std::vector<std::vector<Tensor>> CustomOpNode::tangents_from_jvp(ForwardStep& step) {
  std::vector<Tensors> found;
  for (int64_t row = 0; row < step.count(); ++row) {
    // Contiguous and owned, like a backward's gradients.
    Tensors given;
    for (const auto& [shape, dtype] : inputs_) {
      const auto input = std::ssize(given);
      given.push_back(step.has(input)            ? step.tangents(input)[row].clone()
                      : is_differentiable(dtype) ? kernels::filled(shape, 0, dtype)
                                                 : Tensor());
    }
    CustomContext context = context_for([&](int64_t input) { return step.has(input); });
    Tensors& tangents = found.emplace_back(call_rule(definition_->options.jvp, context, given));
    if (tangents.size() != outputs_.size()) {
      throw ValueError(join(name(), ": its jvp returned ", tangents.size(), " tangents for ",
                            outputs_.size(), " outputs; return one for each, undefined for zeros"));
    }
    for (size_t output = 0; output < tangents.size(); ++output) {
      Tensor& tangent = tangents[output];
      const Shape& shape = outputs_[output].shape;
      if (!tangent.defined()) continue;
      if (!broadcasts_to(tangent.shape(), shape)) {
        throw ShapeError(join(name(), ": its jvp returned shape ", tangent.shape(), " for output ",
                              output, ", which needs ", shape));
      }
      // The rule may fill one buffer at each call.
      tangent = broadcast_view(tangent, shape).clone();
    }
  }
  return found;
}

auto CustomOpNode::record_backward(CustomContext& context) -> std::optional<RecordedBackward> {
  if (definition_->options.once_differentiable) return std::nullopt;
  const ScopedValue recording(thread_state.grad_enabled, true);
  RecordedBackward recorded;
  Tensors incoming;
  for (const auto& [shape, dtype] : outputs_) {
    const Tensor seed = kernels::filled(shape, 1, dtype);
    if (is_differentiable(dtype)) recorded.seeds.push_back(seed.requires_grad_());
    incoming.push_back(seed.clone());
  }
  const uint64_t raw_accesses = raw_access_count;
  recorded.gradients = definition_->backward(context, incoming);
  if (raw_access_count != raw_accesses) return std::nullopt;
  check_gradients(recorded.gradients, context);
  for (size_t input = 0; Tensor & gradient : recorded.gradients) {
    const bool counts = context.needs_grad(input++) && gradient.defined();
    if (counts && is_tracked(gradient)) continue;
    if (counts && !kernels::is_within(gradient.to(DType::Complex128), {.most = 0}))
      return std::nullopt;
    gradient = Tensor();
  }
  return recorded;
}

void CustomOpNode::redo_with_strong_zeros(Tensors& gradients, BackwardStep& step) {
  CustomContext context = context_for([&](int64_t input) { return step.needs(input); });
  const std::optional<RecordedBackward> recorded = record_backward(context);
  if (!recorded) return;
  Tensors incoming = output_gradients(step);
  std::erase_if(incoming, [](const Tensor& x) { return !is_differentiable(x.dtype()); });
  gradients = upcalls::tangents_of(recorded->gradients, recorded->seeds, incoming);
}

/// The VJP of a backward, by its gradients, is the JVP.
std::vector<std::vector<Tensor>> CustomOpNode::tangents_from_backward(ForwardStep& step) {
  const bool create_graph = thread_state.grad_enabled;
  CustomContext context = context_for([&](int64_t input) { return step.has(input); });
  const std::optional<RecordedBackward> whole = record_backward(context);
  if (!whole) fail_without_forward_rule();
  if (create_graph && saved_an_intermediate_) warn_of_unrecorded("backward");
  const auto& [seeds, gradients] = *whole;
  Tensors recorded;
  PoolVector<int64_t> inputs;
  for (int64_t input = 0; input < step.inputs(); ++input) {
    if (!gradients[static_cast<size_t>(input)].defined()) continue;
    recorded.push_back(gradients[static_cast<size_t>(input)]);
    inputs.push_back(input);
  }

  std::vector<Tensors> found(static_cast<size_t>(step.count()), Tensors(outputs_.size()));
  for (int64_t row = 0; row < step.count() && !recorded.empty(); ++row) {
    GradOptions options{.retain_graph = true,
                        .create_graph = create_graph,
                        .allow_unused = true,
                        .strong_zero = step.is_careful()};
    for (const int64_t input : inputs) {
      const Shape& shape = gradients[static_cast<size_t>(input)].shape();
      options.grad_outputs.push_back(broadcast_view(step.tangents(input)[row], shape));
    }
    Tensors tangents = grad(recorded, seeds, options);
    auto next = tangents.begin();
    for (size_t output = 0; output < outputs_.size(); ++output) {
      if (is_differentiable(outputs_[output].dtype)) found[row][output] = std::move(*next++);
    }
  }
  return found;
}

void CustomOpNode::fail_without_forward_rule() const {
  throw AutogradError(
      join(name(), ": it has no jvp, and its backward is not all recorded, so forward ",
           "mode cannot follow it; give it a jvp, write its backward with tapegrad's ",
           "ops, or use reverse mode"));
}

}  // namespace tapegrad
