// What needs the tangents of a custom op's rules. Users' rules take one tangent at a time.

#include <tapegrad/arrays.h>
#include <tapegrad/autograd.h>
#include <tapegrad/creation.h>
#include <tapegrad/maths.h>
#include <tapegrad/random.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <optional>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/custom_ops/custom_op_node.h"
#include "autograd/src/tape/record.h"
#include "grad_ops/src/derivatives/linear_map.h"
#include "ops/src/common/scaling.h"
#include "tensor/src/core/raw_access.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

using TensorVector = std::vector<Tensor>;
using BoundRule = FunctionRef<TensorVector(const TensorVector&)>;

/// A user's rule, run on tracked tensors. It is linear in those, and all on the tape.
struct RecordedRule {
  /// Undefined for an integer operand.
  TensorVector seeds;
  /// Undefined for zeros.
  TensorVector results;

  /// For each seed, the adjoint of the rule at `weights`, which broadcast to the results.
  TensorVector adjoint(const TensorVector& weights, bool strong_zero) const {
    GradOptions options{.retain_graph = true,
                        .create_graph = thread_state.grad_enabled,
                        .allow_unused = true,
                        .strong_zero = strong_zero};
    TensorVector outputs, inputs;
    for (size_t i = 0; i < results.size(); ++i) {
      if (!results[i].defined() || !is_tracked(results[i])) continue;
      outputs.push_back(results[i]);
      options.grad_outputs.push_back(broadcast_view(weights[i], results[i].shape()));
    }
    std::ranges::copy_if(seeds, std::back_inserter(inputs), &Tensor::defined);
    const TensorVector found = grad(outputs, inputs, options);
    TensorVector all = seeds;
    for (auto next = found.begin(); Tensor & x : all) x = x.defined() ? *next++ : x;
    return all;
  }
};

/// Normal numbers times `scale` in place of each tensor that can have a derivative.
TensorVector random_like(TensorVector tensors, double scale, Generator& generator) {
  for (Tensor& x : tensors) {
    if (!x.defined()) continue;
    x = is_differentiable(x.dtype()) ? randn_like(x, generator) * scale : zeros_like(x);
  }
  return tensors;
}

TensorVector clones_of(TensorVector tensors) {
  for (Tensor& x : tensors) x = x.defined() ? x.clone() : x;
  return tensors;
}

/// Whether the tape gives what the rule does for other, larger operands: ⟨t, rule(w)⟩ must be
/// ⟨adjoint(t), w⟩. That fails for a rule that clips, or of which a part was not recorded.
bool stands_for_rule(const RecordedRule& recorded, BoundRule rule, const TensorVector& like,
                     Generator& generator) {
  const ScopedValue unrecorded(thread_state.grad_enabled, false);
  const TensorVector operands = random_like(like, 64, generator);
  const TensorVector plain = rule(clones_of(operands));
  TensorVector weights = random_like(plain, 1, generator);
  double difference = 0;
  double squares = 0;
  double epsilon = 0;
  const auto add_terms = [&](double sign, const Tensor& a, const Tensor& b) {
    const Tensor terms = real(conj(widest(a)) * widest(b));
    difference += sign * sum(terms).item<double>();
    squares += sum(square(terms)).item<double>();
    epsilon =
        std::max({epsilon, epsilon_of(real_dtype(a.dtype())), epsilon_of(real_dtype(b.dtype()))});
  };
  for (size_t i = 0; i < plain.size(); ++i) {
    if (plain[i].defined() != recorded.results[i].defined()) return false;
    if (!plain[i].defined()) continue;
    weights[i] = where(isfinite(plain[i]), weights[i], 0);
    add_terms(1, weights[i], where(isfinite(plain[i]), plain[i], 0));
  }
  const TensorVector back = recorded.adjoint(weights, true);
  for (size_t i = 0; i < back.size(); ++i) {
    if (back[i].defined()) add_terms(-1, back[i], operands[i]);
  }
  return !(std::abs(difference) > std::sqrt(epsilon * squares));
}

/// Runs `rule` on tensors like these. Nothing if the tape cannot stand for it.
std::optional<RecordedRule> record_rule(BoundRule rule, const TensorVector& like) {
  const ScopedValue unwatched(thread_state.detect_anomaly, false);
  Generator generator;
  RecordedRule recorded;
  {
    const ScopedValue recording(thread_state.grad_enabled, true);
    const TensorVector operands = random_like(like, 1, generator);
    for (const Tensor& x : operands) {
      recorded.seeds.push_back(x.defined() && is_differentiable(x.dtype()) ? x.requires_grad_()
                                                                           : Tensor());
    }
    const uint64_t raw_accesses = raw_access_count;
    recorded.results = rule(clones_of(operands));
    if (raw_access_count != raw_accesses) return std::nullopt;
  }
  if (!stands_for_rule(recorded, rule, like, generator)) return std::nullopt;
  return recorded;
}

/// Gives `results`, which are `rule(operands)`, strong zeros if the rule can be recorded.
void mend_nans(TensorVector& results, BoundRule rule, const TensorVector& operands) {
  // A rule may call its own op.
  static constinit thread_local bool is_mending = false;
  const auto has_nan = [](const Tensor& x) { return x.defined() && kernels::has_nan(x); };
  if (is_mending || !std::ranges::any_of(results, has_nan)) return;
  const ScopedValue mending(is_mending, true);
  const ScopedValue unwatched(thread_state.detect_anomaly, false);
  TensorVector mended;
  try {
    const std::optional<RecordedRule> recorded = record_rule(rule, operands);
    if (!recorded) return;
    TensorVector batches = operands;
    for (Tensor& x : batches) x = x.defined() ? unsqueeze(x, 0) : x;
    mended = LinearMap(edges_of(recorded->seeds), edges_of(recorded->results)).push(batches);
  } catch (const AutogradError&) {
    return;  // It calls a custom op that cannot be followed.
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (!has_nan(results[i])) continue;
    results[i] = where(isnan(results[i]), mended[i].defined() ? Operand(mended[i][0]) : Operand(0),
                       results[i]);
  }
}

}  // namespace

void CustomOpNode::jvp(ForwardStep& step) {
  const std::vector<Tensors> found =
      definition_->options.jvp ? tangents_from_jvp(step) : tangents_from_backward(step);
  PoolVector<Tensor> batches(outputs_.size());
  for (size_t output = 0; output < outputs_.size(); ++output) {
    const auto& [shape, dtype] = outputs_[output];
    if (!is_differentiable(dtype)) continue;
    Tensors rows;
    for (const Tensors& tangents : found) {
      const Tensor& row = tangents[output];
      rows.push_back(row.defined() ? broadcast_view(row.to(dtype), shape)
                                   : kernels::filled(shape, 0, dtype));
    }
    batches[output] = stack(rows);
  }
  outputs_.size() == 1 ? step.add(std::move(batches[0])) : step.parts().swap(batches);
}

std::vector<Tensor> CustomOpNode::checked_tangents(Tensors tangents) const {
  if (tangents.size() != outputs_.size()) {
    throw ValueError(join(name(), ": its jvp returned ", tangents.size(), " tangents for ",
                          outputs_.size(), " outputs; return one for each, undefined for zeros"));
  }
  for (size_t output = 0; output < tangents.size(); ++output) {
    Tensor& tangent = tangents[output];
    const auto& [shape, dtype] = outputs_[output];
    if (tangent.defined() && !broadcasts_to(tangent.shape(), shape)) {
      throw ShapeError(join(name(), ": its jvp returned shape ", tangent.shape(), " for output ",
                            output, ", which needs ", shape));
    }
    // The rule may fill one buffer at each call.
    tangent = tangent.defined() && is_differentiable(dtype) ? tangent.to(dtype).clone() : Tensor();
  }
  return tangents;
}

std::vector<std::vector<Tensor>> CustomOpNode::tangents_from_jvp(ForwardStep& step) {
  const CustomFunction& rule = definition_->options.jvp;
  const CustomContext shared = context_for([&](int64_t input) { return step.has(input); });
  const auto bare_rule = [&](const Tensors& given) {
    CustomContext context = shared;
    return checked_tangents(rule(context, given));
  };
  std::vector<Tensors> found;
  for (int64_t row = 0; row < step.count(); ++row) {
    Tensors given;
    for (const auto& [shape, dtype] : inputs_) {
      const auto input = std::ssize(given);
      given.push_back(step.has(input)            ? step.tangents(input)[row]
                      : is_differentiable(dtype) ? kernels::filled(shape, 0, dtype)
                                                 : Tensor());
    }
    CustomContext context = shared;
    // Contiguous and owned, like a backward's gradients.
    found.push_back(checked_tangents(call_rule(rule, context, clones_of(given))));
    if (step.is_careful() && !definition_->options.once_differentiable)
      mend_nans(found.back(), bare_rule, given);
  }
  return found;
}

std::vector<Tensor> CustomOpNode::bare_backward(CustomContext context, const Tensors& incoming) {
  Tensors gradients = definition_->backward(context, incoming);
  check_gradients(gradients, context);
  for (size_t input = 0; Tensor & gradient : gradients) {
    const bool counts = context.needs_grad(input++) && gradient.defined();
    if (!counts || !is_differentiable(gradient.dtype())) gradient = Tensor();
  }
  return gradients;
}

void CustomOpNode::apply_strong_zeros(Tensors& gradients, const CustomContext& context,
                                      BackwardStep& step) {
  if (definition_->options.once_differentiable) return;
  mend_nans(
      gradients, [&](const Tensors& incoming) { return bare_backward(context, incoming); },
      output_gradients(step));
}

/// The adjoint of a backward is the JVP.
std::vector<std::vector<Tensor>> CustomOpNode::tangents_from_backward(ForwardStep& step) {
  std::optional<RecordedRule> recorded;
  if (!definition_->options.once_differentiable) {
    const CustomContext context = context_for([&](int64_t input) { return step.has(input); });
    Tensors like;
    for (const auto& [shape, dtype] : outputs_) like.push_back(allocate(shape, dtype));
    recorded = record_rule(
        [&](const Tensors& incoming) { return bare_backward(context, incoming); }, like);
  }
  if (!recorded) {
    throw AutogradError(join(name(),
                             ": it has no jvp, and its backward is not all recorded or not ",
                             "linear, so forward mode cannot follow it; give it a jvp, write its ",
                             "backward with tapegrad's ops, or use reverse mode"));
  }
  if (thread_state.grad_enabled && saved_an_intermediate_) warn_of_unrecorded("backward");
  std::vector<Tensors> found;
  for (int64_t row = 0; row < step.count(); ++row) {
    Tensors tangents(static_cast<size_t>(step.inputs()));
    for (int64_t input = 0; input < step.inputs(); ++input) {
      if (step.has(input)) tangents[input] = step.tangents(input)[row];
    }
    found.push_back(recorded->adjoint(tangents, step.is_careful()));
  }
  return found;
}

}  // namespace tapegrad
