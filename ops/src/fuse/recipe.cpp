#include "ops/src/fuse/recipe.h"

#include <complex>

#include "tensor/src/core/default_dtype.h"

namespace tapegrad {

bool TracedOp::Source::operator==(const Source& other) const {
  const auto bits = [](const Scalar& x) {
    const auto parts = x.to<std::complex<double>>();
    return std::array{x.to<int64_t>(), std::bit_cast<int64_t>(parts.real()),
                      std::bit_cast<int64_t>(parts.imag())};
  };
  return value == other.value && number.dtype() == other.number.dtype() &&
         bits(number) == bits(other.number);
}

Recipe::Recipe(std::vector<InputKind> inputs, std::vector<TracedOp> ops, size_t output)
    : inputs_(std::move(inputs)),
      ops_(std::move(ops)),
      output_(output),
      is_used_(inputs_.size() + ops_.size()),
      has_gradient_(is_used_.size()) {
  is_used_[output] = has_gradient_[output] = 1;
  for (size_t value = is_used_.size(); value-- > inputs_.size();) {
    const TracedOp& op = ops_[value - inputs_.size()];
    for (const TracedOp::Source& operand : op.operands) {
      if (operand.value == TracedOp::Source::kNumber) continue;
      is_used_[operand.value] |= is_used_[value];
      if (op.is_differentiable) has_gradient_[operand.value] |= has_gradient_[value];
    }
  }
}

Shape Recipe::result_shape(TensorSpan inputs) const {
  Shape shape;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (uses(i)) widen_to_hold(shape, inputs[i]);
  }
  return shape;
}

Tensor Recipe::replay(TensorSpan inputs) const {
  const PinnedDefaultDType pinned(default_dtype_);
  std::vector<Tensor> values(inputs.begin(), inputs.end());
  values.reserve(is_used_.size());
  for (const TracedOp& traced : ops_) {
    const auto operand = [&](size_t i) {
      const TracedOp::Source& source = traced.operands[i];
      return source.value == TracedOp::Source::kNumber ? Operand(source.number)
                                                       : Operand(values[source.value]);
    };
    const ScopedValue recording(thread_state.grad_enabled,
                                thread_state.grad_enabled && traced.is_differentiable);
    values.push_back(uses(values.size())
                         ? traced.op.call(traced.op.captures, operand(0), operand(1), operand(2))
                         : Tensor());
  }
  return values[output_];
}

const Program& Recipe::program(const Goal& goal) const {
  const auto* known = programs_.find([&](const auto& lowered) { return lowered.first == goal; });
  if (known != nullptr) return known->second;
  return programs_
      .add({goal, lower([&](TensorSpan inputs) { return replay(inputs); }, inputs_, goal)})
      .second;
}

}  // namespace tapegrad
