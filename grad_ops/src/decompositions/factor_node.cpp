#include <tapegrad/arrays.h>
#include <tapegrad/creation.h>
#include <tapegrad/reductions.h>

#include <cmath>

#include "grad_ops/src/decompositions/factor_rules.h"
#include "grad_ops/src/derivatives/strong_zeros.h"
#include "ops/src/common/operands.h"
#include "ops/src/linalg/nodes.h"

// Note [Undefined derivatives]
// The vectors of a repeated value have no derivative, nor do those beyond the first k. The rules
// leave them out, and a NaN is then added to whatever depends on them. A second derivative of the
// values goes through the vectors, and may exist all the same. Its limit cannot be told from the
// numbers that a rule sees, so it throws.
//
// `V f(w) Vᴴ` multiplies vectors by exactly zero where f(w) is, as `log` is at the identity, which
// would hide their NaN. That takes values that are exactly equal. So if the vectors are used at
// all, such values lose their derivative too. And if such a value and its vector were both read,
// the vector counts as used even where its gradient is zero, unless zeros are strong.
namespace tapegrad {
namespace {

bool has_any(const Tensor& flags) { return flags.defined() && any(flags).item<bool>(); }

/// The axis along which a part has one entry for each value.
int64_t axis_of_entries(FactorPart part) { return part == FactorPart::Right ? -2 : -1; }

/// The first k columns or rows.
Tensor thin_part(FactorPart part, const Tensor& x, int64_t k) {
  if (!x.defined() || x.size(axis_of_entries(part)) == k) return x;
  return part == FactorPart::Right ? x[{Ellipsis, Slice(0, k), Slice()}]
                                   : x[{Ellipsis, Slice(0, k)}];
}

/// x with `value` after the end of its last axis or the one before, up to `size`.
Tensor extended(const Tensor& x, int64_t axis, int64_t size, const Scalar& value) {
  if (x.size(axis) == size) return x;
  Shape more = x.shape();
  more[axis] = size - x.size(axis);
  return concat({x, full(more, value, x.dtype())}, axis);
}

/// Values become one row, so that every part is a matrix.
Tensor part_as_matrix(FactorPart part, const Tensor& x) {
  return part == FactorPart::Values ? unsqueeze(x, -2) : x;
}

std::unique_ptr<FactorRules> rules_of(FactorNode& node, int64_t k) {
  if (node.refuses) {
    throw AutogradError(join(node.name(), ": it has no second derivative here, since ",
                             node.decomposition == Decomposition::Qr
                                 ? "a matrix has dependent columns"
                                 : "a matrix has repeated values, or a singular value of zero",
                             "; perturb the matrix slightly"));
  }
  const auto unpack = [&](FactorPart part, const SavedTensor& saved) {
    const Tensor thin = thin_part(part, node.unpack_if_saved(saved), k);
    return thin.defined() ? thin.detach() : thin;
  };
  const Factors factors{unpack(FactorPart::Left, node.saved.left),
                        unpack(FactorPart::Values, node.saved.values),
                        unpack(FactorPart::Right, node.saved.right)};
  std::unique_ptr<FactorRules> rules;
  switch (node.decomposition) {
    case Decomposition::Qr: rules = qr_rules(factors); break;
    case Decomposition::Svd: rules = svd_rules(factors); break;
    case Decomposition::Eigh: rules = eigh_rules(factors); break;
    case Decomposition::Eig: rules = eig_rules(factors, node.unpack(node.saved.a).detach()); break;
  }
  if (!thread_state.grad_enabled) return rules;
  const bool is_singular =
      has_any(rules->undefined(FactorPart::Left)) ||
      (factors.right.defined() && has_any(rules->undefined(FactorPart::Right)));
  // A view cannot be given a node.
  for (Tensor* part : {&rules->factors.left, &rules->factors.values, &rules->factors.right}) {
    if (part->defined()) *part = part->clone();
  }
  const ScopedValue same_name(thread_state.op, node.name());
  record_factors(node.decomposition, node.unpack(node.saved.a), rules->factors, is_singular);
  return rules;
}

/// For each entry of the node's result, whether it has no derivative. Undefined if all have one.
Tensor undefined_entries(const FactorNode& node, const FactorRules& rules) {
  const Tensor thin = rules.undefined(node.part);
  if (!thin.defined()) return {};
  // The further rows of a complete R are always zero.
  const bool is_r = node.decomposition == Decomposition::Qr && node.part == FactorPart::Right;
  const Tensor all = extended(thin, -1, node.shape()[axis_of_entries(node.part)], !is_r);
  return has_any(all) ? all : Tensor();
}

/// The axis of a `part_as_matrix` that runs along an entry.
int64_t axis_within_entry(FactorPart part) { return part == FactorPart::Right ? -1 : -2; }

/// Which of the first k entries are `bad` because a value is exactly another, or exactly zero.
Tensor exactly_singular(const FactorNode& node, const Tensor& values, const Tensor& bad) {
  Tensor is_exact = sum(unsqueeze(values, -1) == unsqueeze(values, -2), -1) > 1;
  if (node.decomposition == Decomposition::Svd) is_exact = is_exact | (values == 0);
  return is_exact & thin_part(FactorPart::Values, bad, values.size(-1));
}

/// NaN for the entries named and `otherwise` for the rest, to broadcast against the matrices.
Tensor nan_at(FactorPart part, const Tensor& entries, double otherwise, DType dtype) {
  return unsqueeze(where(entries, NAN, full({}, otherwise, real_dtype(dtype))),
                   axis_within_entry(part));
}

/// For each matrix, NaN if a `bad` entry of `grad` counts, or else zero. It is a product, so that a
/// transposed pass is still linear and can tell for itself what counts.
Tensor nan_if_used(FactorPart part, const Tensor& grad, const Tensor& bad, const Tensor& counts) {
  const Tensor spoilt = is_recording_transpose ? bad : bad & counts;
  return sum(part_as_matrix(part, grad) * nan_at(part, spoilt, 0, grad.dtype()), {-2, -1}, true);
}

/// Which entries a gradient was sent for, be it zero. A dense term is for all of them.
Tensor entries_read(FactorPart part, const Gradient& gradient) {
  Gradient marks(gradient.shape(), gradient.dtype());
  if (gradient.dense_term().defined()) marks.add(ones(gradient.shape(), gradient.dtype()));
  for (const Piece& piece : gradient.pieces()) marks.add(piece.region, ones_like(piece.values));
  return any(part_as_matrix(part, marks.dense()) != 0, axis_within_entry(part));
}

}  // namespace

double rounding_noise(const Tensor& factor) {
  const auto side = static_cast<double>(std::max(factor.size(-2), factor.size(-1)));
  return 8 * epsilon_of(real_dtype(factor.dtype())) + 8 * side * epsilon_of(DType::Float64);
}

void FactorNode::backward(BackwardStep& step) {
  // The values are visited even if the loss uses only the vectors.
  if (!step.needs(0) || step.gradient().is_zero()) return;
  const Shape input = edges()[0]->shape();
  if (input.numel() == 0) return step.send(0, zeros(input, dtype()));
  const int64_t k = std::min(input[-2], input[-1]);
  const std::unique_ptr<FactorRules> rules = rules_of(*this, k);
  const Tensor bad = undefined_entries(*this, *rules);
  // Before `grad()` merges the pieces.
  const Tensor read = bad.defined() ? entries_read(part, step.gradient()) : Tensor();
  Tensor result = rules->pull(part, thin_part(part, step.grad(), k));
  if (bad.defined()) {
    Tensor counts = any(part_as_matrix(part, step.grad()) != 0, axis_within_entry(part));
    if (step.needs(1) && !step.received_by(1).is_zero()) {
      const Tensor exact = exactly_singular(*this, rules->factors.values, bad);
      // A copy, which leaves the pieces for the other vectors' node.
      Gradient received = step.received_by(1);
      if (!step.strong_zero()) {
        const Tensor values_read = exact & entries_read(FactorPart::Values, received);
        counts = counts | (extended(values_read, -1, bad.size(-1), false) & read);
      }
      const Tensor of_values = received.dense();
      result = result + nan_if_used(FactorPart::Values, of_values, exact, of_values != 0);
    }
    result = result + nan_if_used(part, step.grad(), bad, counts);
  }
  step.send(0, result);
}

void FactorNode::jvp(ForwardStep& step) {
  if (!step.has(0)) return;
  const Shape input = step.input_shape(0);
  const int64_t k = std::min(input[-2], input[-1]);
  const std::unique_ptr<FactorRules> rules = rules_of(*this, k);
  const Tensor& given = step.tangents(0);
  const Tensor tangents = given.to(compute_dtype(given.dtype()));
  const int64_t axis = axis_of_entries(part);
  Tensor result = extended(rules->push(part, tangents), axis, shape()[axis], 0);
  if (const Tensor bad = undefined_entries(*this, *rules); bad.defined()) {
    const Tensor moves = unsqueeze(any(tangents != 0, {-2, -1}), -1);
    result = reshape(part_as_matrix(part, result) * nan_at(part, bad & moves, 1, dtype()),
                     result.shape());
    if (step.has(1)) {
      const Tensor exact = exactly_singular(*this, rules->factors.values, bad) & moves;
      step.replace(1,
                   step.tangents(1) * squeeze(nan_at(FactorPart::Values, exact, 1, dtype()), -2));
    }
  }
  step.add(result);
}

Coupling FactorNode::coupling(int64_t input, const Shape& operand) const {
  const auto as_row = [](const Shape& values) { return values + Shape{1}; };
  return Coupling::of_matrices(input == 0 ? operand : as_row(operand),
                               part == FactorPart::Values ? as_row(shape()) : shape());
}

}  // namespace tapegrad
