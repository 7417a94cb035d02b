// A custom op in forward mode. Users' rules take one tangent at a time.

#include <tapegrad/autograd.h>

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

/// A backward is linear in its gradients, and the VJP of that map is the JVP.
std::vector<std::vector<Tensor>> CustomOpNode::tangents_from_backward(ForwardStep& step) {
  if (definition_->options.once_differentiable) fail_without_forward_rule();
  const bool create_graph = thread_state.grad_enabled;
  CustomContext context = context_for([&](int64_t input) { return step.has(input); });
  Tensors seeds, gradients;
  {
    const ScopedValue recording(thread_state.grad_enabled, true);
    Tensors incoming;
    for (const auto& [shape, dtype] : outputs_) {
      const Tensor seed = kernels::filled(shape, 1, dtype);
      if (is_differentiable(dtype)) seeds.push_back(seed.requires_grad_());
      incoming.push_back(seed.clone());
    }
    const uint64_t raw_accesses = raw_access_count;
    gradients = definition_->backward(context, incoming);
    if (raw_access_count != raw_accesses) fail_without_forward_rule();
  }
  check_gradients(gradients, context);
  if (create_graph && saved_an_intermediate_) warn_of_unrecorded("backward");

  Tensors recorded;
  PoolVector<int64_t> inputs;
  for (int64_t input = 0; input < step.inputs(); ++input) {
    const Tensor& gradient = gradients[static_cast<size_t>(input)];
    if (!step.has(input) || !gradient.defined()) continue;
    if (is_tracked(gradient)) {
      recorded.push_back(gradient);
      inputs.push_back(input);
    } else if (!kernels::is_within(gradient.to(DType::Complex128), {.most = 0})) {
      fail_without_forward_rule();
    }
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
