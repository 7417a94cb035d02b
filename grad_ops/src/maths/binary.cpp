#include <tapegrad/maths.h>

#include "grad_ops/src/derivatives/sparse/pattern_step.h"
#include "grad_ops/src/derivatives/strong_zeros.h"
#include "grad_ops/src/maths/elementwise.h"
#include "grad_ops/src/maths/rule_pass.h"
#include "grad_ops/src/maths/slopes.h"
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
  const ElementKernel& kernel = divides ? maths().divide : maths().multiply;
  Tensor out = reuse_or_allocate(taken);
  kernels::map(kernel[dtype_that_holds(other, out.dtype())], out, {taken, other});
  return out;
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

/// The gradient of an operand of `maximum` or `minimum`. Tied operands get half each.
Tensor min_max_operand_grad(In g, In not_chosen, In tied) {
  return where(not_chosen, 0, where(tied, 0.5 * g, g));
}

}  // namespace

const BinaryRule kDivideRule{{[](In g, In, In b) { return g / b; }, divisor_slope}};
const BinaryRule kRemainderRule{
    {[](In g, In, In) { return g; }, [](In g, In a, In b) { return -(g * floor_divide(a, b)); }}};
const BinaryRule kPowRule{{base_slope, exponent_slope}};
const BinaryRule kMaximumRule{
    {[](In g, In a, In b) { return min_max_operand_grad(g, a < b, a == b); },
     [](In g, In a, In b) { return min_max_operand_grad(g, b < a, a == b); }}};
const BinaryRule kMinimumRule{
    {[](In g, In a, In b) { return min_max_operand_grad(g, a > b, a == b); },
     [](In g, In a, In b) { return min_max_operand_grad(g, b > a, a == b); }}};
const BinaryRule kAtan2Rule{{[](In g, In y, In x) { return angle_slope(g, x, y); },
                             [](In g, In y, In x) { return angle_slope(g, -y, x); }}};

void BinaryNode::backward(BackwardStep& step) {
  Tensor a = unpack_if_saved(saved.a);
  Tensor b = unpack_if_saved(saved.b);
  DType wide = compute_dtype(dtype());
  for (const Tensor* x : {&a, &b}) {
    wide = x->defined() ? dtype_that_holds(*x, wide) : dtype_that_holds_number(number, wide);
  }
  for (Tensor* x : {&a, &b}) {
    if (!x->defined()) *x = kernels::filled({}, number, wide);
  }
  const Tensor& g = step.grad();
  // Bool for an input that needs no gradient. One that is yet to be summed is not rounded.
  DType sent[2] = {DType::Bool, DType::Bool};
  for (const int input : {0, 1}) {
    if (!step.needs(input)) continue;
    const bool is_final = !thread_state.grad_enabled && step.input_shape(input) == g.shape();
    sent[input] = is_final ? edges()[input]->dtype() : wide;
  }
  const auto for_each_gradient = [&](In incoming, In first, In second, const auto& take) {
    const Tensor in[] = {incoming.to(wide), conj(first.to(wide)), conj(second.to(wide))};
    for (const int input : {0, 1}) {
      if (step.needs(input))
        take(input, rule->formulas[input](in[0], in[1], in[2]).to(sent[input]));
    }
  };
  if (!is_worth_one_pass(g)) {
    return for_each_gradient(g, a, b, [&](int input, Tensor x) { step.send(input, std::move(x)); });
  }
  const auto gradients = [&](OnePass::In in) -> TensorList {
    std::vector<Tensor> all;
    for_each_gradient(in[0], in[1], in[2], [&](int, In x) { all.push_back(x); });
    return all;
  };
  // The pass keeps a program for each choice of these dtypes.
  size_t choice = 0;
  for (const DType type : {wide, sent[0], sent[1]}) {
    choice = choice * kDTypeCount + static_cast<size_t>(type);
  }
  Tensor out[2];
  const size_t count = step.needs(0) && step.needs(1) ? 2 : 1;
  pass_of(rule).run(gradients, {g, a, b}, {out, count}, static_cast<double>(choice));
  if (step.needs(0)) step.send(0, std::move(out[0]));
  if (step.needs(1)) step.send(1, std::move(out[count - 1]));
}

void AddNode::backward(BackwardStep& step) {
  const int last = input_to_send_last(step);
  if (step.needs(1 - last)) step.send(1 - last, step.grad());
  pass_on(step, *this, last);
}

void AddNode::jvp(ForwardStep& step) {
  for (const int input : {0, 1}) {
    if (step.has(input)) step.add(step.take_aligned(input));
  }
}

void SubtractNode::backward(BackwardStep& step) {
  if (step.needs(1)) step.send(1, scaled(step.needs(0) ? step.grad() : step.gradient().take(), -1));
  pass_on(step, *this, 0);
}

void SubtractNode::jvp(ForwardStep& step) {
  if (!step.has(0)) return step.add(scaled(step.take_aligned(1), -1));
  step.add(step.has(1) ? step.take_aligned(0) - step.take_aligned(1) : step.take_aligned(0));
}

void MultiplyNode::backward(BackwardStep& step) {
  const int last = input_to_send_last(step);
  const int first = 1 - last;
  const auto send = [&](int input, Tensor g) {
    const Tensor other = conj(unpack(input == 0 ? saved.second : saved.first));
    // 16-bit products that are summed, or go to a wider input, must not be rounded first.
    if (is_half(g.dtype()) &&
        (step.input_shape(input) != g.shape() || edges()[input]->dtype() != g.dtype())) {
      if (!thread_state.grad_enabled && other.dtype() == g.dtype()) {
        return step.send(input, compute(maths().multiply, DType::Float32, {g, other}));
      }
      g = g.to(DType::Float32);
    }
    step.send(input, scaled(std::move(g), other));
  };
  if (step.needs(first)) send(first, step.grad());
  if (step.needs(last)) send(last, step.gradient().take());
}

void MultiplyNode::jvp(ForwardStep& step) {
  if (step.has(0) && step.has(1) && !step.is_careful() && is_worth_one_pass(step.tangents(0))) {
    static constinit OnePass pass;
    Tensor sum;
    pass.run(
        [](OnePass::In in) -> TensorList { return in[0] * in[1] + in[2] * in[3]; },
        {step.take_aligned(0), unpack(saved.second), step.take_aligned(1), unpack(saved.first)},
        {&sum, 1});
    return step.add(std::move(sum));
  }
  for (const int input : {0, 1}) {
    if (!step.has(input)) continue;
    const Tensor other = unpack(input == 0 ? saved.second : saved.first);
    step.add(times(step.take_aligned(input), other, strong_zeros(step)));
  }
}

void ScaleNode::backward(BackwardStep& step) {
  const Scalar conjugate =
      is_complex(number.dtype()) ? std::conj(number.to<std::complex<double>>()) : number;
  if (!step.strong_zero()) return step.send(0, scaled(step.gradient().take(), conjugate, divides));
  step.send(0, cleared_by(step.grad(), scaled(step.grad(), conjugate, divides)));
}

void ScaleNode::jvp(ForwardStep& step) {
  if (step.is_careful()) return elementwise_jvp(*this, step);
  step.add(scaled(step.take_aligned(0), number, divides));
}

void WhereNode::backward(BackwardStep& step) {
  const Tensor condition = unpack(saved.condition);
  if (step.needs(0)) step.send(0, where(condition, step.grad(), 0));
  if (step.needs(1)) step.send(1, where(condition, 0, step.grad()));
}

void WhereNode::jvp(ForwardStep& step) {
  const auto of = [&](int input) {
    return step.has(input) ? step.take_aligned(input) : kernels::filled({}, 0, step.dtype());
  };
  step.add(where(unpack(saved.condition), of(0), of(1)));
}

void WhereNode::find_dependencies(PatternStep& step) {
  is_indexing ? jvp(step) : Node::find_dependencies(step);
}

void ClipNode::backward(BackwardStep& step) {
  const Tensor from_x = unpack(saved.from_x);
  const Tensor from_high = unpack_if_saved(saved.from_high);
  if (step.needs(kX)) step.send(kX, where(from_x, step.grad(), 0));
  if (step.needs(kLow)) step.send(kLow, where(from_x | from_high, 0, step.grad()));
  if (step.needs(kHigh)) step.send(kHigh, where(from_high, step.grad(), 0));
}

}  // namespace tapegrad
