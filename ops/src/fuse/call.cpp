#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>

#include "ops/src/fuse/loop_recorder.h"
#include "ops/src/fuse/nodes.h"

namespace tapegrad {
namespace {

Goal goal_of_backward(const Recipe& recipe, TensorSpan inputs, const Shape& shape, bool is_summed) {
  Goal goal = {.is_summed = is_summed};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& x = inputs[i];
    if (recipe.differentiates(i) && is_recorded({x})) goal.gradients |= InputSet{1} << i;
    if (x.ndim() > 0 && is_half(x.dtype()) && x.shape() != shape)
      goal.broadcast |= InputSet{1} << i;
  }
  return goal;
}

/// `inputs`, without the history of those that get no gradient.
std::vector<Tensor> only_tracked(InputSet tracked, std::vector<Tensor> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!contains(tracked, i) && is_recorded({inputs[i]}))
      inputs[i] = alias(inputs[i], layout_of(inputs[i]));
  }
  return inputs;
}

Tensor call_unfused(const Recipe& recipe, TensorSpan inputs, std::optional<double> divisor) {
  Tensor result = recipe.replay(inputs);
  return divisor ? sum(result) / *divisor : result;
}

}  // namespace

Tensor call_fused(const std::shared_ptr<const Recipe>& recipe, const std::vector<Tensor>& inputs,
                  std::optional<double> divisor) {
  // Inside another fused function, its ops become part of that one.
  if (is_tracing() || is_lowering()) return call_unfused(*recipe, inputs, divisor);
  const Program& forward = recipe->program({.is_summed = divisor.has_value()});
  Shape shape = recipe->result_shape(inputs);
  Tensor out;
  if (!forward.fits() || !forward.run(shape, inputs, {&out, 1}, divisor.value_or(1))) {
    return call_unfused(*recipe, inputs, divisor);
  }

  const Goal goal = goal_of_backward(*recipe, inputs, shape, divisor.has_value());
  if (goal.gradients == 0) {
    check_for_anomaly(out);
    return out;
  }
  const Program& backward = recipe->program(goal);
  auto* node = record_list<FusedNode>(out, only_tracked(goal.gradients, inputs), inputs.size());
  node->recipe = recipe;
  node->goal = goal;
  node->elements = std::move(shape);
  node->divisor = divisor.value_or(1);
  // A stand-in for an input might fail the checks when the recipe is replayed.
  const bool saves_all = forward.has_checks || !backward.fits();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (saves_all ? recipe->uses(i) : contains(backward.reads, i))
      node->saved[i].save(inputs[i], node->edges()[i]);
  }
  return out;
}

}  // namespace tapegrad
