#include "ops/src/graphs/pass.h"

#include <algorithm>

#include "autograd/src/tape/record.h"
#include "ops/src/graphs/nodes.h"
#include "ops/src/maths/elementwise.h"

namespace tapegrad {

PassNode::PassNode(Pass recorded) : pass(std::move(recorded)), saved(pass.terms.size()) {
  for (Term& term : pass.terms) dtypes.push_back(std::exchange(term.operand, {}).dtype());
}

size_t count_inputs(const Pass& pass) {
  const auto is_load = [](const Term& term) { return term.op == Term::Op::Load; };
  return std::find_if(pass.terms.begin() + 1, pass.terms.end(), is_load) - pass.terms.begin();
}

bool gradient_uses(const Pass& pass, size_t input, size_t operand) {
  using enum Term::Op;
  if (is_extreme(pass.reduce)) return true;
  if (operand == input) return pass.terms[input].op == Div;
  return pass.terms[1].op != Add && pass.terms[1].op != Sub;
}

Tensor run_recorded(const Pass& pass) {
  Tensor out = kernels::run_pass(pass);
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < count_inputs(pass); ++i) inputs.push_back(pass.terms[i].operand);
  auto* node = record_list<PassNode>(out, inputs, pass);
  for (size_t input = 0; node != nullptr && input < inputs.size(); ++input) {
    if (!node->tracks(static_cast<int64_t>(input))) continue;
    for (size_t i = 0; i < pass.terms.size(); ++i) {
      if (node->saved[i].was_saved() || !gradient_uses(pass, input, i)) continue;
      node->saved[i].save(pass.terms[i].operand);
      node->may_save = true;
    }
  }
  return out;
}

Tensor mean_divisors(const EdgeList& edges, Per end, DType dtype) {
  return compute(maths().maximum[DType::Int32], dtype, {edges.degrees(end), Scalar(1)});
}

}  // namespace tapegrad
