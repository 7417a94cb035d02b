#include <tapegrad/autograd.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <bit>

#include "autograd/src/backward/backward_step.h"
#include "grad_ops/src/derivatives/slope_terms.h"
#include "ops/src/fuse/nodes.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// The needed gradients, from a pass over the recipe's ops. The last of `inputs` is the gradient of
/// the result. An input that was not saved has no effect on them, so any values will do for it.
std::vector<Tensor> gradients_op_by_op(const FusedNode& node, BackwardStep& step,
                                       TensorSpan inputs) {
  const bool create_graph = thread_state.grad_enabled;
  const ScopedValue name(thread_state.op, node.name());
  const ScopedValue recording(thread_state.grad_enabled, true);
  std::vector<Tensor> operands;
  std::vector<Tensor> needed;
  for (const InputKind& kind : node.recipe->inputs()) {
    const auto input = std::ssize(operands);
    Tensor x = inputs[operands.size()];
    if (step.needs(input)) {
      // A node of its own, so that the pass ends here even if one input was made from another.
      x = x.defined() ? broadcast_view(x, step.input_shape(input)).clone()
                      : kernels::filled(step.input_shape(input), 1, kind.dtype);
      needed.push_back(x.requires_grad_());
    }
    operands.push_back(x.defined() ? x : kind.stand_in());
  }
  const Tensor result = broadcast_to(node.recipe->replay(operands), node.elements);
  return grad(result, needed,
              {.grad_outputs = {broadcast_to(inputs.back(), node.elements)},
               .create_graph = create_graph,
               .strong_zero = step.strong_zero()});
}

}  // namespace

void FusedNode::backward(BackwardStep& step) {
  Goal needed = goal;
  // The program sums the gradient of a 0-d input, which SlopeTerms wants element by element.
  bool fits_shapes = true;
  PoolVector<Tensor> inputs;
  inputs.reserve(saved.size() + 1);
  for (const SavedTensor& input : saved) {
    const auto place = std::ssize(inputs);
    if (!step.needs(place)) {
      needed.gradients &= ~(InputSet{1} << inputs.size());
    } else if (!recipe->inputs()[inputs.size()].has_axes) {
      fits_shapes = fits_shapes && step.input_shape(place).empty();
    }
    inputs.push_back(unpack_if_saved(input));
  }
  inputs.push_back(divisor == 1 ? step.grad() : step.grad() / divisor);

  std::vector<Tensor> gradients(static_cast<size_t>(std::popcount(needed.gradients)));
  const auto try_program = [&] {
    const Program& program = recipe->program(needed);
    const InputSet at_hand = recipe->program(goal).reads;
    return fits_shapes && program.fits() && (program.reads & ~at_hand) == 0 &&
           program.run(elements, inputs, gradients) &&
           !(step.strong_zero() && std::ranges::any_of(gradients, kernels::has_nan));
  };
  if (thread_state.grad_enabled || !try_program())
    gradients = gradients_op_by_op(*this, step, inputs);
  inputs.clear();
  auto next = gradients.begin();
  for (int64_t input = 0; input < std::ssize(saved); ++input) {
    if (step.needs(input)) step.send(input, std::move(*next++));
  }
}

void FusedNode::jvp(ForwardStep& step) {
  SlopeTerms terms(*this, step, [&](int64_t) { return elements; });
  for (int64_t input = 0; input < step.inputs(); ++input) {
    const Tensor term = terms.take(input);
    if (!term.defined()) continue;
    step.add(goal.is_summed ? sum(reshape(term, {step.count(), -1}), 1) : term);
  }
}

}  // namespace tapegrad
