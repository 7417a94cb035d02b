#include "ops/src/fuse/formula.h"

#include "ops/src/fuse/nodes.h"

namespace tapegrad {

const std::shared_ptr<const Recipe>& Formula::recipe_for(In inputs) {
  const DType default_dtype = get_default_dtype();
  const auto* known = recipes_.find([&](const auto& recipe) {
    return recipe->default_dtype() == default_dtype && InputKind::match(recipe->inputs(), inputs);
  });
  return known != nullptr ? *known : recipes_.add(trace_recipe(function_, inputs, nullptr));
}

Tensor Formula::operator()(In inputs) { return call_fused(recipe_for(inputs), inputs); }

Tensor Formula::sum(In inputs, double divisor) {
  return call_fused(recipe_for(inputs), inputs, divisor);
}

}  // namespace tapegrad
