#include <tapegrad/maths.h>

#include <array>
#include <tuple>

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

/// `g * (end - start)`, for ends whose difference may not fit.
Tensor lerp_weight_grad(In g, In start, In end, In /*weight*/) {
  const Tensor span = end - start;
  if (is_all_true(isfinite(span))) return g * span;
  const Tensor scale = where(isfinite(span), 1, 0.5).to(real_dtype(span.dtype()));
  return g * (end * scale - start * scale) / scale;
}

using LerpFormula = Tensor (*)(In g, In start, In end, In weight);
constexpr LerpFormula kLerpFormulas[] = {[](In g, In, In, In weight) { return g * (1 - weight); },
                                         [](In g, In, In, In weight) { return g * weight; },
                                         lerp_weight_grad};

/// Sends each input the gradient that its formula, if it has one, makes of the incoming gradient
/// and the conjugated operands, in the dtype `wide`. The formulas have static storage.
template <class Formula, size_t kInputs, class... Operands>
void send_by_formulas(Node& node, BackwardStep& step, const Formula (&formulas)[kInputs],
                      DType wide, const Operands&... operands) {
  const Tensor& g = step.grad();
  std::array<int, kInputs> needed{};
  std::array<DType, kInputs> sent{};
  size_t count = 0;
  // The pass keeps a program for each choice of inputs and dtypes.
  auto choice = static_cast<size_t>(wide);
  for (int input = 0; input < int{kInputs}; ++input) {
    choice *= kDTypeCount;
    if (!step.needs(input) || formulas[input] == nullptr) continue;
    // A gradient that is yet to be summed is not rounded.
    const bool is_final = !thread_state.grad_enabled && step.input_shape(input) == g.shape();
    sent[count] = is_final ? node.edges()[input]->dtype() : wide;
    choice += static_cast<size_t>(sent[count]);
    needed[count++] = input;
  }
  const auto for_each_gradient = [&](OnePass::In given, const auto& take) {
    std::array<Tensor, kInputs + 1> in = {given[0].to(wide)};
    for (size_t i = 1; i <= kInputs; ++i) in[i] = conj(given[i].to(wide));
    for (size_t i = 0; i < count; ++i) take(i, std::apply(formulas[needed[i]], in).to(sent[i]));
  };
  const auto send = [&](size_t i, Tensor x) { step.send(needed[i], std::move(x)); };
  const Tensor inputs[] = {g, operands...};
  if (count == 0 || !is_worth_one_pass(g)) return for_each_gradient(inputs, send);
  const auto gradients = [&](OnePass::In in) -> TensorList {
    std::vector<Tensor> all;
    for_each_gradient(in, [&](size_t, In x) { all.push_back(x); });
    return all;
  };
  Tensor out[kInputs];
  pass_of(formulas).run(gradients, inputs, {out, count}, static_cast<double>(choice));
  for (size_t i = 0; i < count; ++i) send(i, std::move(out[i]));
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
const BinaryRule kHypotRule{{leg_slope, [](In g, In a, In b) { return leg_slope(g, b, a); }}};
const BinaryRule kLogaddexpRule{
    {share_slope, [](In g, In a, In b) { return share_slope(g, b, a); }}};
const BinaryRule kXlogyRule{
    {[](In g, In x, In y) { return g * log(where((x == 0) & (y <= 0), 1, y)); }, ratio_slope}};
const BinaryRule kCopysignRule{{[](In g, In a, In b) { return g * (sign(a) * copysign(1, b)); }}};
const BinaryRule kNextafterRule{{[](In g, In, In) { return g; }}};
const BinaryRule kHuberRule{{[](In g, In d, In delta) { return g * clip(d, -delta, delta); }}};
const BinaryRule kSmoothL1Rule{
    {[](In g, In d, In delta) { return g * (clip(d, -delta, delta) / delta); }}};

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
  send_by_formulas(*this, step, rule->formulas, wide, a, b);
}

void BinaryNode::find_dependencies(PatternStep& step) {
  for (const int input : {0, 1}) {
    if (rule->formulas[input] != nullptr) step.include_coupled(input);
  }
}

void LerpNode::backward(BackwardStep& step) {
  const auto operand = [&](const SavedTensor& x) {
    return x.was_saved() ? unpack(x) : kernels::filled({}, 0, wide);
  };
  send_by_formulas(*this, step, kLerpFormulas, wide, operand(saved.start), operand(saved.end),
                   operand(saved.weight));
}

void MakeComplexNode::backward(BackwardStep& step) {
  if (step.needs(0)) step.send(0, real(step.grad()));
  if (step.needs(1)) step.send(1, imag(step.grad()));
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
