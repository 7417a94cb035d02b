#include "autograd/src/recompute/segment.h"

#include <string>
#include <unordered_map>
#include <utility>

#include "autograd/src/tape/history.h"
#include "autograd/src/tape/tape_walk.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/write_tracking/write_log.h"

namespace tapegrad {
namespace {

void check_all_defined(const std::vector<Tensor>& tensors, const char* role) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].defined()) continue;
    throw ValueError(join("recompute: ", role, " ", i,
                          " is undefined; assign it a value, or leave it out of the list"));
  }
}

/// A new handle to x's values at `version` if a write has preserved them, else to x's own. It has
/// x's strides, on which the ops that are recorded may depend.
Tensor alias_at_version(const Tensor& x, int64_t version) {
  const Tensor then = x.version() == version ? x : values_at_version(x, version).values;
  if (!then.defined()) return alias(x, layout_of(x));
  if (then.strides() == x.strides()) return alias(then, layout_of(then));
  const OffsetRange range = offset_range(layout_of(x));
  Tensor strided = alias(allocate({range.highest - range.lowest + 1}, x.dtype()),
                         {x.shape(), x.strides(), layout_of(x).offset - range.lowest});
  kernels::copy(strided, then);
  return strided;
}

}  // namespace

std::vector<Tensor> recompute(TensorListFunction f, const TensorList& inputs) {
  if (!f) throw ValueError("recompute: the function is empty; pass a callable");
  check_all_defined(inputs.tensors(), "input");
  if (thread_state.grad_enabled) return Segment::record(std::move(f), inputs.tensors());
  std::vector<Tensor> outputs = f(inputs.tensors()).tensors();
  check_all_defined(outputs, "output");
  return outputs;
}

std::vector<Tensor> Segment::record(TensorListFunction f, const std::vector<Tensor>& inputs) {
  const auto segment = make_ref<Segment>();
  segment->f_ = std::move(f);
  segment->keep_inputs(inputs);
  FirstRun first(segment->log_);
  std::vector<Tensor> outputs = first.run(segment->f_, inputs);
  check_all_defined(outputs, "output");

  const Recorded recorded = segment->recorded_by(first, outputs);
  if (recorded.saves.empty()) return outputs;
  segment->ops_ = recorded.ops;
  segment->tape_ = recorded.fingerprint;
  for (const Tensor& output : outputs) {
    const bool is_computed = first.has_made(impl(output).storage.get()) && is_tracked(output);
    segment->outputs_.push_back(is_computed ? std::optional(Fingerprint::of(output))
                                            : std::nullopt);
  }
  segment->saves_.reserve(recorded.saves.size());
  for (const auto& [tensor, node] : recorded.saves) {
    tensor->defer_to(segment->saves_.emplace_back(DeferredSave{segment.get(), node}));
  }
  return outputs;
}

void Segment::run_again(FunctionRef<void(DeferredSave&, const SavedTensor&)> take) {
  const std::vector<Tensor> inputs = inputs_as_they_were();
  RepeatedRun again(log_);
  const std::vector<Tensor> outputs = again.run(f_, inputs);
  check_all_defined(outputs, "output");
  const Recorded recorded = recorded_by(again, outputs);
  check_agrees(recorded, outputs);
  for (size_t i = 0; i < saves_.size(); ++i) {
    const SavedTensor& tensor = *recorded.saves[i].tensor;
    // A segment inside this one now serves the first tape's nodes.
    if (DeferredSave* inner = tensor.deferred()) inner->node = saves_[i].node;
    take(saves_[i], tensor);
  }
}

void Segment::keep_inputs(const std::vector<Tensor>& inputs) {
  const ScopedValue op(thread_state.op, "recompute");
  std::unordered_map<const TensorImpl*, size_t> first_uses;
  inputs_.reserve(inputs.size());
  for (const Tensor& x : inputs) {
    const size_t first_use = first_uses.try_emplace(&impl(x), inputs_.size()).first->second;
    inputs_.push_back({alias(x, layout_of(x)), edge_of(x), first_use});
  }
}

std::vector<Tensor> Segment::inputs_as_they_were() const {
  std::vector<Tensor> tensors;
  tensors.reserve(inputs_.size());
  for (const auto& [values, edge, first_use] : inputs_) {
    if (first_use < tensors.size()) {
      tensors.push_back(tensors[first_use]);
      continue;
    }
    tensors.push_back(alias_at_version(values, log_.outside.at(&*impl(values).storage).version));
    if (edge) set_history(tensors.back(), edge);
  }
  return tensors;
}

Segment::Recorded Segment::recorded_by(const WatchedRun& run,
                                       const std::vector<Tensor>& outputs) const {
  Recorded recorded;
  Fingerprint& fingerprint = recorded.fingerprint;
  PoolVector<Edge> roots;
  for (const Tensor& output : outputs) {
    fingerprint.add(output.shape(), output.dtype());
    if (is_tracked(output)) roots.push_back(Edge::share(impl(base_of(output)).history.node));
  }
  for (Node* node : reachable_nodes(roots, run.first_node())) {
    // An outside tensor may get a node of these two kinds in one run, and keep it for the next.
    if (node->kind == Node::Kind::View || node->edges().empty()) continue;
    ++recorded.ops;
    fingerprint.add(reinterpret_cast<uintptr_t>(node->name()));
    fingerprint.add(node->shape(), node->dtype());
    for (const Edge& edge : node->edges()) fingerprint.add(edge ? 1 : 0);
    node->for_each_saved([&](SavedTensor& tensor) {
      const bool has_values = tensor.storage() != nullptr || tensor.deferred() != nullptr;
      if (has_values) recorded.saves.push_back({&tensor, node->number()});
      // Another captured weight may give the same outputs, as on an input of zeros.
      const auto outside = log_.outside.find(tensor.storage());
      const bool is_captured = outside != log_.outside.end() && !outside->second.holds_input;
      fingerprint.add(is_captured ? reinterpret_cast<uintptr_t>(tensor.storage()) : has_values);
    });
  }
  return recorded;
}

void Segment::check_agrees(const Recorded& recorded, const std::vector<Tensor>& outputs) const {
  const auto refuse = [](const std::string& difference) {
    throw AutogradError(join(
        "backward: recompute's function ", difference,
        " when it was run again; until backward, keep as they were the variables that it captures, "
        "their elements and requires_grad, and its modules' train() or eval(), and draw its random "
        "numbers from a Generator"));
  };
  if (recorded.ops != ops_) refuse(join("recorded ", recorded.ops, " ops instead of ", ops_));
  if (recorded.fingerprint != tape_ || recorded.saves.size() != saves_.size() ||
      outputs.size() != outputs_.size()) {
    refuse("recorded other ops, operands, shapes or dtypes");
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs_[i] && outputs_[i] != Fingerprint::of(outputs[i])) {
      refuse(join("gave other values for output ", i));
    }
  }
}

}  // namespace tapegrad
