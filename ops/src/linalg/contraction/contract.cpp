#include "ops/src/linalg/contraction/contract.h"

#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>

#include <algorithm>
#include <utility>

#include "autograd/src/views/view.h"
#include "ops/src/common/operands.h"
#include "ops/src/linalg/contraction/order.h"
#include "ops/src/linalg/contraction/terms.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad::contraction {
namespace {

/// When a label has size zero, each sum is empty whatever the operands hold, and their gradients
/// are zero.
Tensor empty_sums(const Equation& equation, const std::vector<Tensor>& operands, DType dtype) {
  Shape shape;
  for (const int64_t label : equation.output) shape.push_back(equation.size(label));
  Tensor zeros = kernels::filled(shape, 0, dtype);
  for (const Tensor& x : operands) {
    if (!is_recorded({x})) continue;
    const auto nothing = [](const Layout& of_x) { return Layout{{0}, {1}, of_x.offset}; };
    zeros = zeros + sum(make_view(x, nothing)).to(dtype);
  }
  return zeros;
}

/// The output's labels come in their order. The others follow, with those that are summed together
/// side by side, and the first to be summed innermost.
Places places_for(const Equation& equation, std::vector<LabelSet> terms,
                  const std::vector<Step>& steps) {
  Places places = {};
  for (int64_t axis = 0; axis < equation.output.ndim(); ++axis) {
    places[static_cast<size_t>(equation.output[axis])] = axis;
  }
  int64_t place = kMaxRank + std::ssize(steps);
  for (const Step& step : steps) {
    LabelSet gone = (terms[step.first] | terms[step.second]) & ~step.labels;
    for (; gone != 0; gone &= gone - 1) places[static_cast<size_t>(std::countr_zero(gone))] = place;
    --place;
    terms.push_back(step.labels);
  }
  return places;
}

}  // namespace

Tensor contract(const Equation& equation, const std::vector<Tensor>& operands) {
  const LabelSet output = set_of(equation.output);
  if (operands.size() == 1 && set_of(equation.inputs[0]) == output) {
    const Tensor& x = operands[0];
    if (equation.inputs[0] == equation.output) return reshape_or_copy(x, x.shape());
    return arranged({x, equation.inputs[0]}, equation.output);
  }
  DType dtype = operands[0].dtype();
  for (const Tensor& x : operands) dtype = promote_types(dtype, x.dtype());
  if (std::ranges::any_of(operands, [](const Tensor& x) { return x.numel() == 0; })) {
    return empty_sums(equation, operands, dtype);
  }

  std::vector<Term> terms;
  terms.reserve(2 * operands.size());
  LabelSet seen = 0;
  LabelSet kept = output;
  for (size_t i = 0; i < operands.size(); ++i) {
    const LabelSet labels =
        set_of(terms.emplace_back(term_of(operands[i], equation.inputs[i])).labels);
    kept |= seen & labels;
    seen |= labels;
  }
  // 16-bit floats are rounded once, so they stay as they are only for a single sum or product.
  const bool is_one_step = operands.size() == 1 || (operands.size() == 2 && (seen & ~kept) == 0 &&
                                                    operands[0].dtype() == operands[1].dtype());
  std::vector<LabelSet> labels;
  labels.reserve(operands.size());
  for (Term& term : terms) {
    if (!is_one_step) term.values = to_compute_dtype(term.values, dtype);
    if ((seen & ~kept) != 0) term = summed(term, kept);
    labels.push_back(set_of(term.labels));
  }

  const std::vector<Step> steps = choose_order(equation, labels);
  const Places places = places_for(equation, std::move(labels), steps);
  for (const Step& step : steps) {
    const Term first = std::move(terms[step.first]), second = std::move(terms[step.second]);
    terms.push_back(contracted(first, second, step.labels, equation, places));
  }
  const Tensor result = arranged(terms.back(), equation.output).to(dtype);
  // A sum over nothing but axes of size one has made no tensor.
  return steps.empty() && (seen & ~kept) == 0 ? result.clone() : as_result(result);
}

}  // namespace tapegrad::contraction
