#include <tapegrad/autograd.h>

#include "autograd/src/backward/engine.h"
#include "autograd/src/tape/record.h"
#include "autograd/src/views/view_node.h"
#include "tensor/src/diagnostics/witness.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// Gives errors the entry point's name. An OpScope would also hide the ops that the pass runs.
using EntryName = ScopedValue<const char*>;

Edge root_of(const Tensor& output) {
  Edge root = edge_of(output);
  if (!root) {
    fail<AutogradError>("the output, of shape ", output.shape(),
                        ", is not tracked; call requires_grad_() on an input, and compute the "
                        "output outside NoGradGuard");
  }
  return root;
}

Tensor seed_for(const Tensor& output, const Tensor& given) {
  if (witness != nullptr && !thread_state.grad_enabled) {
    witness->on_unrecorded_op("grad() without create_graph", output);
  }
  if (given.defined()) {
    if (given.shape() != output.shape()) {
      fail<ShapeError>("the gradient has shape ", given.shape(), "; it needs the output's, ",
                       output.shape());
    }
    return given.to(output.dtype());
  }
  if (output.numel() != 1 || is_complex(output.dtype())) {
    fail<AutogradError>("the output is ", output.dtype(), output.shape(),
                        ", not one real number; reduce it with sum(), or pass its gradient");
  }
  return kernels::filled(output.shape(), 1, output.dtype());
}

template <class Options>
bool retains_graph(const Options& options) {
  const bool retains = options.retain_graph.value_or(options.create_graph);
  if (retains && options.free_early) {
    fail<ValueError>("free_early frees the saved tensors that ",
                     options.retain_graph ? "retain_graph keeps; drop one of the two"
                                          : "create_graph keeps for the next derivative; drop "
                                            "free_early, or set retain_graph to false");
  }
  return retains;
}

}  // namespace

void Tensor::backward() const { backward(Tensor(), {}); }
void Tensor::backward(const BackwardOptions& options) const { backward(Tensor(), options); }
void Tensor::backward(const Tensor& gradient) const { backward(gradient, {}); }

void Tensor::backward(const Tensor& gradient, const BackwardOptions& options) const {
  const EntryName name(thread_state.op, "backward");
  const ScopedValue recording(thread_state.grad_enabled, options.create_graph);
  const bool retain_graph = retains_graph(options);
  const Edge root = root_of(*this);
  BackwardPass pass(options.strong_zero);
  if (options.free_early) pass.free_early({&root, 1});
  pass.seed(*root, seed_for(*this, gradient));
  pass.run();
  pass.finish(retain_graph);
}

std::vector<Tensor> grad(const TensorList& outputs, const TensorList& inputs,
                         const GradOptions& options) {
  const EntryName name(thread_state.op, "grad");
  const ScopedValue recording(thread_state.grad_enabled, options.create_graph);
  const bool retain_graph = retains_graph(options);
  const std::vector<Tensor>& seeds = options.grad_outputs;
  if (!seeds.empty() && seeds.size() != outputs.tensors().size()) {
    fail<ValueError>("got ", seeds.size(), " grad_outputs for ", outputs.tensors().size(),
                     " outputs; pass one for each, or none");
  }
  PoolVector<Edge> roots;
  for (const Tensor& output : outputs.tensors()) roots.push_back(root_of(output));
  PoolVector<Edge> targets;
  for (const Tensor& input : inputs.tensors()) {
    if (!is_tracked(input)) {
      fail<AutogradError>("input ", targets.size(),
                          " is not tracked; call requires_grad_() on it before using it");
    }
    targets.push_back(Edge::share(nodes_of_values(input).back()));
  }

  BackwardPass pass(options.strong_zero);
  pass.restrict_to(roots, targets);
  if (options.free_early) pass.free_early(roots);
  for (size_t i = 0; i < targets.size(); ++i) {
    if (!options.allow_unused && !pass.is_needed(*targets[i])) {
      fail<AutogradError>("the outputs do not depend on input ", i,
                          "; pass {.allow_unused = true} to get an undefined tensor for it");
    }
  }
  for (size_t i = 0; i < roots.size(); ++i) {
    pass.seed(*roots[i], seed_for(outputs.tensors()[i], seeds.empty() ? Tensor() : seeds[i]));
  }
  pass.run();

  std::vector<Tensor> gradients;
  gradients.reserve(targets.size());
  for (const Edge& target : targets) {
    gradients.push_back(pass.gradient_of(*target));
  }
  pass.finish(retain_graph);
  return gradients;
}

}  // namespace tapegrad
