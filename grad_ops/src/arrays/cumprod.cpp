// Every derivative of a ProductDerivative is another, so one kernel gives all orders.
#include <tapegrad/maths.h>

#include <vector>

#include "autograd/src/tape/record.h"
#include "grad_ops/src/arrays/kernels/cumprod_grad.h"
#include "ops/src/arrays/kernels/cumprod.h"
#include "ops/src/arrays/kernels/cumsum.h"
#include "ops/src/arrays/nodes.h"
#include "ops/src/common/operands.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {
namespace {

using kernels::ProductDerivative;

struct ProductDerivativeNode final : ListNode {
  explicit ProductDerivativeNode(const ProductDerivative& derivative) : which(derivative) {
    may_save = true;
  }
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t /*input*/, const Shape& operand) const override {
    return Coupling::along(operand.ndim() + which.axis, operand, operand);
  }
  void for_each_saved(SavedVisitor visit) override {
    for (SavedTensor& operand : saved) visit(operand);
  }

  ProductDerivative which;
  PoolVector<SavedTensor> saved;
};

Tensor recorded_derivative(const std::vector<Tensor>& operands, const ProductDerivative& which) {
  const OpScope scope("cumprod", operands);
  Tensor out = kernels::derivative_of_products(operands, which);
  if (auto* node = record_list<ProductDerivativeNode>(out, operands, which)) {
    node->saved = PoolVector<SavedTensor>(operands.size());
    for (size_t i = 0; i < operands.size(); ++i) node->saved[i].save(operands[i]);
  }
  return out;
}

void ProductDerivativeNode::backward(BackwardStep& step) {
  std::vector<Tensor> all;
  all.reserve(saved.size() + 1);
  for (const SavedTensor& operand : saved) all.push_back(conj(unpack(operand)));
  // The gradient becomes the weights, or else one more direction.
  all.insert(which.weighted ? all.end() : all.begin() + 1, step.grad());
  const Strong strong = std::max(which.strong, strong_zeros(step));
  for (int64_t input = 0; input < std::ssize(saved); ++input) {
    if (!step.needs(input)) continue;
    // The result is linear in all but x, so such an operand drops out.
    const int64_t place = which.weighted ? input : input + 1;
    std::vector<Tensor> others = all;
    if (input > 0) others.erase(others.begin() + place);
    step.send(input, recorded_derivative(others, {which.axis, input == 0 || place != 1, strong}));
  }
}

void ProductDerivativeNode::jvp(ForwardStep& step) {
  std::vector<Tensor> all;
  all.reserve(saved.size());
  for (const SavedTensor& operand : saved)
    all.push_back(broadcast_view(unpack(operand), step.shape()));
  const Strong strong = std::max(which.strong, strong_zeros(step));
  for (int64_t input = 0; input < step.inputs(); ++input) {
    if (!step.has(input)) continue;
    std::vector<Tensor> operands = all;
    (input == 0 ? operands.emplace_back() : operands[input]) = step.tangents(input);
    step.add(recorded_derivative(operands, {which.axis, which.weighted, strong}));
  }
}

}  // namespace

void CumprodNode::backward(BackwardStep& step) {
  const Tensor x = conj(unpack(saved.x));
  if (!thread_state.grad_enabled && has_moderate_products && kernels::is_moderate(step.grad(), 3)) {
    // Here it is safe to divide a factor out of the products: see Note [Quick, then careful].
    const Tensor factors = to_compute_dtype(x, x.dtype());
    const Tensor terms =
        times(kernels::running_product(factors, axis), step.grad(), Strong::Neither);
    return step.send(0, divide_(kernels::running_sum(terms, axis, true), factors));
  }
  step.send(0, recorded_derivative({x, step.grad()}, {axis - x.ndim(), true, strong_zeros(step)}));
}

void CumprodNode::jvp(ForwardStep& step) {
  const Tensor x = unpack(saved.x);
  step.add(recorded_derivative({broadcast_view(x, step.shape()), step.tangents(0)},
                               {axis - x.ndim(), false, strong_zeros(step)}));
}

}  // namespace tapegrad
