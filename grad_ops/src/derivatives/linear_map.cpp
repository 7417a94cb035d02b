#include "grad_ops/src/derivatives/linear_map.h"

#include <tapegrad/arrays.h>

#include <algorithm>

#include "autograd/src/backward/engine.h"
#include "autograd/src/tape/observers.h"
#include "autograd/src/tape/record.h"
#include "grad_ops/src/derivatives/strong_zeros.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {
namespace {

/// The tangents that are alive at once fill about this much, unless a single one is larger.
constexpr int64_t kBatchBytes = int64_t{4} << 20;
/// Recording a backward pass costs about as much as running this many.
constexpr int64_t kFewGradients = 4;
/// What it costs to visit a node, in elements.
constexpr double kNodeOverhead = 1500;

bool any_has_nan(const std::vector<Tensor>& tensors) {
  return std::ranges::any_of(tensors,
                             [](const Tensor& x) { return x.defined() && kernels::has_nan(x); });
}

/// The length of the batch, or zero if all are undefined.
int64_t count_of(const std::vector<Tensor>& batches) {
  const auto first = std::ranges::find_if(batches, &Tensor::defined);
  return first != batches.end() ? first->size(0) : 0;
}

}  // namespace

PoolVector<Edge> edges_of(const std::vector<Tensor>& tensors) {
  PoolVector<Edge> edges;
  edges.reserve(tensors.size());
  for (const Tensor& x : tensors) edges.push_back(x.defined() ? edge_of(x) : nullptr);
  return edges;
}

std::vector<Tensor> LinearMap::push(const std::vector<Tensor>& tangents) {
  check_hooks_only_look();
  // See Note [Strong zeros].
  if (!needs_care_ && !thread_state.detect_anomaly) {
    std::vector<Tensor> quick = sweep(tangents);
    if (!any_has_nan(quick)) return quick;
  }
  needs_care_ = true;
  return sweep(tangents);
}

std::vector<Tensor> LinearMap::sweep(const std::vector<Tensor>& tangents) const {
  const Sweep sweep{.count = count_of(tangents), .is_careful = needs_care_};
  const CallbackScope ops_keep_their_names;
  const ScopedValue in_rule(thread_state.in_backward_rule, true);
  const char* first_with_nan = nullptr;
  std::vector<Tensor> results = section_.sweep(tangents, [&](Node& node, auto inputs, auto& own) {
    ForwardStep step(node, sweep, inputs, own);
    node.jvp(step);
    step.finish();
    if (thread_state.detect_anomaly && first_with_nan == nullptr &&
        node.kind != Node::Kind::Write && any_has_nan({own.tangents})) {
      first_with_nan = node.name();
    }
  });
  if (first_with_nan != nullptr && any_has_nan(results)) {
    throw AutogradError(
        join(first_with_nan,
             ": it is the first op whose tangent has a NaN (found by "
             "DetectAnomalyGuard); check that it has a finite slope at its inputs"));
  }
  return results;
}

void LinearMap::check_hooks_only_look() {
  if (hooks_are_checked_) return;
  for (const Node* node : section_.hooked()) {
    for (const auto& [number, hook] : HookList(*node->observers()->hooks)) {
      const Tensor zeros = kernels::filled(node->shape(), 0, node->dtype());
      const Tensor replacement = [&, &call = hook->call] {
        const CallbackScope callback;
        return call(zeros);
      }();
      if (zeros.version() == 0 && (!replacement.defined() || is_same_tensor(replacement, zeros))) {
        continue;
      }
      fail<AutogradError>("a hook on the result of ", node->name(),
                          " replaces its gradient, which forward mode cannot follow; use reverse "
                          "mode, or remove the hook");
    }
  }
  hooks_are_checked_ = true;
}

std::vector<Tensor> LinearMap::pull(const std::vector<Tensor>& gradients) {
  if (is_opaque()) return pull_one_by_one(gradients, true);
  if (!transposed_ && count_of(gradients) <= kFewGradients) {
    const ScopedValue unwatched(thread_state.detect_anomaly, false);
    std::vector<Tensor> quick = pull_one_by_one(gradients, false);
    if (!any_has_nan(quick)) return quick;
  }
  return transposed().push(gradients);
}

std::vector<Tensor> LinearMap::pull_in_batches(
    int64_t count, FunctionRef<std::vector<Tensor>(int64_t, int64_t)> rows) {
  const int64_t batch = batch_size(count);
  if (batch == count) return pull(rows(0, count));
  std::vector<Tensor> all(section_.sources().size());
  for (int64_t first = 0; first < count; first += batch) {
    const int64_t length = std::min(batch, count - first);
    const std::vector<Tensor> found = pull(rows(first, length));
    for (size_t i = 0; i < found.size(); ++i) {
      if (!found[i].defined()) continue;
      if (!all[i].defined()) {
        all[i] =
            kernels::filled(Shape{count} + section_.sources()[i]->shape(), 0, found[i].dtype());
      }
      kernels::copy(all[i][Slice(first, first + length)], found[i]);
    }
  }
  return all;
}

std::vector<Tensor> LinearMap::run_backward_pass(const std::vector<Tensor>& seeds,
                                                 bool strong_zero) const {
  BackwardPass pass(strong_zero);
  pass.restrict_to(section_.outputs(), section_.sources());
  for (size_t i = 0; i < seeds.size(); ++i) {
    const Edge& output = section_.outputs()[i];
    if (output && seeds[i].defined()) pass.seed(*output, seeds[i]);
  }
  pass.run();
  std::vector<Tensor> gradients;
  for (const Edge& source : section_.sources()) {
    gradients.push_back(source ? pass.gradient_of(*source) : Tensor());
  }
  return gradients;
}

std::vector<Tensor> LinearMap::pull_one_by_one(const std::vector<Tensor>& gradients,
                                               bool strong_zero) const {
  const int64_t count = count_of(gradients);
  std::vector<std::vector<Tensor>> rows(section_.sources().size());
  for (int64_t row = 0; row < count; ++row) {
    std::vector<Tensor> seeds = gradients;
    for (Tensor& seed : seeds) {
      if (seed.defined()) seed = seed[row];
    }
    auto of_source = rows.begin();
    for (Tensor& found : run_backward_pass(seeds, strong_zero)) {
      // Which sources a pass reaches does not depend on its seeds' values.
      if (found.defined()) of_source->push_back(std::move(found));
      ++of_source;
    }
  }
  std::vector<Tensor> results;
  results.reserve(rows.size());
  for (const auto& list : rows) results.push_back(list.empty() ? Tensor() : stack(list));
  return results;
}

LinearMap& LinearMap::transposed() {
  if (transposed_) return *transposed_;
  const CallbackScope ops_keep_their_names;
  const ScopedValue recording(thread_state.grad_enabled, true);
  const ScopedValue unwatched(thread_state.detect_anomaly, false);
  const ScopedValue linear(is_recording_transpose, true);
  std::vector<Tensor> seeds;
  for (const Edge& output : section_.outputs()) {
    seeds.push_back(output ? kernels::filled(output->shape(), 1, output->dtype()).requires_grad_()
                           : Tensor());
  }
  transposed_ =
      std::make_unique<LinearMap>(edges_of(seeds), edges_of(run_backward_pass(seeds, false)));
  return *transposed_;
}

int64_t LinearMap::batch_size(int64_t count) const {
  int64_t bytes = section_.size().peak_bytes;
  // A source that reaches no output is not in the section, but its seeds take room too.
  for (const PoolVector<Edge>* ends : {&section_.sources(), &section_.outputs()}) {
    for (const Edge& end : *ends) {
      if (end) bytes = std::max(bytes, end->shape().numel() * element_size(end->dtype()));
    }
  }
  const int64_t most = std::max<int64_t>(kBatchBytes / std::max<int64_t>(bytes, 1), 1);
  return count <= most ? std::max<int64_t>(count, 1) : ceil_div(count, ceil_div(count, most));
}

bool LinearMap::prefers_forward(int64_t tangents, int64_t gradients) const {
  if (!section_.hooked().empty()) return false;
  if (tangents <= gradients) return true;
  if (section_.has_custom_op()) return false;
  const TapeSection::Size size = section_.size();
  const double overhead = kNodeOverhead * static_cast<double>(size.nodes);
  const auto cost = [&](int64_t count, int64_t sweeps) {
    return static_cast<double>(count) * static_cast<double>(size.elements) +
           static_cast<double>(sweeps) * overhead;
  };
  const double reverse = gradients <= kFewGradients
                             ? cost(gradients, gradients)
                             : cost(gradients + kFewGradients,
                                    ceil_div(gradients, batch_size(gradients)) + kFewGradients);
  return cost(tangents, ceil_div(tangents, batch_size(tangents))) <= reverse;
}

}  // namespace tapegrad
