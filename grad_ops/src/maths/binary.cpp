#include <tapegrad/maths.h>

#include "grad_ops/src/maths/elementwise.h"
#include "ops/src/maths/function_table.h"
#include "ops/src/maths/nodes.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

using In = const Tensor&;

/// g multiplied or divided by `other`, which broadcasts to it. Reuses g's buffer if it can.
Tensor scaled(Tensor g, const Operand& other, bool divides = false) {
  if (thread_state.grad_enabled || result_dtype(g, other) != g.dtype()) {
    return divides ? g / other : g * other;
  }
  const Tensor taken = std::move(g);
  return compute_reusing_grad(taken, divides ? maths().divide : maths().multiply, {taken, other});
}

/// Sends the gradient to an input unchanged, without making its pieces dense.
void pass_on(BackwardStep& step, Node& node, int input) {
  if (!step.needs(input)) return;
  if (node.edges()[input]->dtype() == node.dtype() &&
      step.input_shape(input) == step.gradient().shape()) {
    step.send(input, std::move(step.gradient()));
  } else {
    step.send(input, step.gradient().take());
  }
}

/// Of two inputs that both need a gradient, the one to send to last, when the incoming buffer is
/// free to be reused: one that was not broadcast, if there is one.
int input_to_send_last(BackwardStep& step) {
  if (!step.needs(0) || !step.needs(1)) return step.needs(0) ? 0 : 1;
  return step.input_shape(0) == step.gradient().shape() ? 0 : 1;
}

Tensor pow_base_formula(In g, In a, In b) {
  // x^0 has a zero gradient even at zero, where the general formula is 0 * inf.
  return g * (b * pow(where((a == 0) & (b == 0), 1, a), b - 1));
}

Tensor pow_exponent_formula(In g, In a, In b) {
  return g * (pow(a, b) * log(where((a == 0) & (real(b) >= 0), 1, a)));
}

/// The gradient of an operand of `maximum` or `minimum`. Tied operands get half each.
Tensor min_max_operand_grad(In g, In not_chosen, In tied) {
  return where(not_chosen, 0, where(tied, 0.5 * g, g));
}

/// `g * top / (a^2 + b^2)`, and zero at the origin.
Tensor over_squared_radius(In g, In top, In a, In b) {
  const Tensor squared = square(a) + square(b);
  return g * (top / where(squared == 0, 1, squared));
}

}  // namespace

const BinaryRule kDivideRule{
    {[](In g, In, In b) { return g / b; }, [](In g, In a, In b) { return -(g * (a / b / b)); }}};
const BinaryRule kRemainderRule{
    {[](In g, In, In) { return g; }, [](In g, In a, In b) { return -(g * floor_divide(a, b)); }}};
const BinaryRule kPowRule{{pow_base_formula, pow_exponent_formula}};
const BinaryRule kMaximumRule{
    {[](In g, In a, In b) { return min_max_operand_grad(g, a < b, a == b); },
     [](In g, In a, In b) { return min_max_operand_grad(g, b < a, a == b); }}};
const BinaryRule kMinimumRule{
    {[](In g, In a, In b) { return min_max_operand_grad(g, a > b, a == b); },
     [](In g, In a, In b) { return min_max_operand_grad(g, b > a, a == b); }}};
const BinaryRule kAtan2Rule{{[](In g, In y, In x) { return over_squared_radius(g, x, y, x); },
                             [](In g, In y, In x) { return over_squared_radius(g, -y, y, x); }}};

void BinaryNode::backward(BackwardStep& step) {
  const DType wide = compute_dtype(dtype());
  const auto operand = [&](const SavedTensor& x) {
    return conj(x.was_saved() ? unpack(x).to(wide) : kernels::filled({}, number, wide));
  };
  const Tensor a = operand(saved.a);
  const Tensor b = operand(saved.b);
  const Tensor g = step.grad().to(wide);
  for (const int input : {0, 1}) {
    if (step.needs(input)) step.send(input, rule->formulas[input](g, a, b));
  }
}

void AddNode::backward(BackwardStep& step) {
  const int last = input_to_send_last(step);
  if (step.needs(1 - last)) step.send(1 - last, step.grad());
  pass_on(step, *this, last);
}

void SubtractNode::backward(BackwardStep& step) {
  if (step.needs(1)) step.send(1, scaled(step.needs(0) ? step.grad() : step.gradient().take(), -1));
  pass_on(step, *this, 0);
}

void MultiplyNode::backward(BackwardStep& step) {
  const int last = input_to_send_last(step);
  const int first = 1 - last;
  const auto factor = [&](int input) {
    return conj(unpack(input == 0 ? saved.first : saved.second));
  };
  if (step.needs(first)) step.send(first, scaled(step.grad(), factor(last)));
  if (step.needs(last)) step.send(last, scaled(step.gradient().take(), factor(first)));
}

void ScaleNode::backward(BackwardStep& step) {
  const Scalar conjugate =
      is_complex(number.dtype()) ? std::conj(number.to<std::complex<double>>()) : number;
  step.send(0, scaled(step.gradient().take(), conjugate, divides));
}

void WhereNode::backward(BackwardStep& step) {
  const Tensor condition = unpack(saved.condition);
  if (step.needs(0)) step.send(0, where(condition, step.grad(), 0));
  if (step.needs(1)) step.send(1, where(condition, 0, step.grad()));
}

void ClipNode::backward(BackwardStep& step) {
  const Tensor from_x = unpack(saved.from_x);
  const Tensor from_high = unpack_if_saved(saved.from_high);
  if (step.needs(kX)) step.send(kX, where(from_x, step.grad(), 0));
  if (step.needs(kLow)) step.send(kLow, where(from_x | from_high, 0, step.grad()));
  if (step.needs(kHigh)) step.send(kHigh, where(from_high, step.grad(), 0));
}

}  // namespace tapegrad
