// See Note [Per-sample gradients].

#include <tapegrad/derivatives.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <map>
#include <set>

#include "autograd/src/backward/engine.h"
#include "autograd/src/recompute/recomputed_values.h"
#include "autograd/src/tape/observers.h"
#include "autograd/src/tape/record.h"
#include "autograd/src/tape/tape_walk.h"
#include "autograd/src/upcalls.h"
#include "autograd/src/views/view_node.h"
#include "grad_ops/src/derivatives/per_sample/sample_axes.h"
#include "grad_ops/src/derivatives/recorded_call.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// An edge from a separate node to a shared one.
struct Crossing {
  Node* node;
  int64_t input;
  SampleAxis axis;
};

/// Nothing if the samples mix, or if the tape needs passes of their own for another reason.
std::optional<PoolVector<Crossing>> find_crossings(const Edge& losses,
                                                   const PoolVector<Edge>& parameters) {
  struct State {
    Node* node;
    bool is_used = false;
    /// Nothing for a shared node.
    std::optional<SampleAxis> axis = std::nullopt;
  };
  // The nodes that lead to a parameter, from the newest.
  std::map<uint64_t, State, std::greater<>> states;
  int64_t room = 0;
  for (const Edge& parameter : parameters) {
    // A view's gradient may come by way of the views nested in it.
    if (parameter->kind == Node::Kind::View) return std::nullopt;
    states.insert({parameter->number(), {parameter.get(), true}});
    room += 4 * parameter->shape().numel();
  }
  const auto state_of = [&](Node& node, size_t input) -> State* {
    const Edge& edge = node.edges()[input];
    if (!edge || (node.kind == Node::Kind::View && input == ViewNode::kParent)) return nullptr;
    const auto found = states.find(edge->number());
    return found != states.end() ? &found->second : nullptr;
  };
  for (Node* node : reachable_nodes({&losses, 1}, states.rbegin()->first)) {
    for (size_t input = 0; input < node->edges().size(); ++input) {
      if (state_of(*node, input) != nullptr) states.insert({node->number(), {node}});
    }
    // A hook is to see the gradient of one loss at a time.
    const Observers* observers = node->observers();
    if (states.contains(node->number()) && observers != nullptr && observers->has_hooks()) {
      return std::nullopt;
    }
  }
  State& root = states.begin()->second;
  if (root.node != losses.get() || root.is_used) return std::nullopt;
  root = {root.node, true, SampleAxis{losses->shape()[0], 1}};

  PoolVector<Crossing> crossings;
  for (const auto& [number, state] : states) {
    Node& node = *state.node;
    for (size_t input = 0; state.is_used && input < node.edges().size(); ++input) {
      State* next = state_of(node, input);
      if (next == nullptr || next->node->shape().numel() == 0) continue;
      std::optional<SampleAxis> axis;
      if (state.axis) {
        crossings.push_back({&node, static_cast<int64_t>(input), *state.axis});
        if (next->axis || !next->is_used)
          axis = sample_axis_of_input(node, crossings.back().input, *state.axis);
      }
      next->axis = !next->is_used || next->axis == axis ? axis : std::nullopt;
      next->is_used = true;
    }
  }
  std::erase_if(crossings, [&](const Crossing& crossing) {
    return state_of(*crossing.node, crossing.input)->axis.has_value();
  });

  // What samples share is about as large as the parameters, unless it is the batch itself.
  std::set<const Node*> counted;
  for (const auto& [node, input, axis] : crossings) {
    const Node* shared = node->edges()[input].get();
    if (node->kind == Node::Kind::Custom) return std::nullopt;
    if (counted.insert(shared).second) room -= shared->shape().numel();
  }
  constexpr int64_t kAlwaysFits = 1 << 16;
  if (room + kAlwaysFits < 0) return std::nullopt;
  return crossings;
}

void add_gradients_across(Tensor& sum, const Crossing& crossing, const Tensor& grad) {
  const SampleStep step(*crossing.node, crossing.input, grad, crossing.axis);
  const std::optional<Offsets> taken = offsets_taken_by(*crossing.node);
  if (!taken) return upcalls::add_term(sum, crossing.node->per_sample_grad(step));
  // In place, so that a lookup in a loop costs its rows.
  const Shape shape = step.input_shape();
  const DType dtype = compute_dtype(grad.dtype());
  if (!sum.defined()) sum = kernels::filled(Shape{crossing.axis.samples} + shape, 0, dtype);
  if (sum.dtype() != dtype || !try_take_ownership(sum)) sum = kernels::copy_of(sum, dtype);
  const Layout flat = contiguous_layout({sum.numel()});
  const Tensor positions = taken->to_tensor() + step.owners() * shape.numel();
  upcalls::add_raw(sum, Selection::of_slices(flat.shape, 0, 1, positions)->offsets_in(flat), grad);
}

std::vector<Tensor> gradients_in_one_pass(const Edge& losses, const PoolVector<Edge>& parameters,
                                          const PoolVector<Crossing>& crossings) {
  PoolVector<Edge> separate;
  for (const Crossing& crossing : crossings) separate.push_back(Edge::share(crossing.node));
  BackwardPass pass(/*strong_zero=*/true);
  pass.restrict_to({&losses, 1}, separate);
  pass.bypass_parent_views();
  pass.seed(*losses, kernels::filled(losses->shape(), 1, losses->dtype()));
  pass.run();

  const CallbackScope ops_keep_their_names;
  const auto is_older = [](const Node* a, const Node* b) { return a->number() < b->number(); };
  std::map<Node*, Tensor, decltype(is_older)> sums;
  RecomputedValues recomputed;
  Tensor grad;
  for (const Node* last = nullptr; const Crossing& crossing : crossings) {
    if (std::exchange(last, crossing.node) != crossing.node) grad = pass.gradient_of(*last);
    if (!grad.defined()) continue;
    recomputed.drop_after(crossing.node->number());
    add_gradients_across(sums[crossing.node->edges()[crossing.input].get()], crossing, grad);
  }

  std::vector<Tensor> gradients(parameters.size());
  // What a leaf has got is final. The rest goes back through the shared nodes, in batches.
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto found = sums.find(parameters[i].get());
    if (found != sums.end() && found->first->edges().empty()) gradients[i] = found->second;
  }
  PoolVector<Edge> shared;
  std::vector<Tensor> batches;
  for (auto& [node, sum] : sums) {
    if (node->edges().empty()) continue;
    shared.push_back(Edge::share(node));
    batches.push_back(sum.to(node->dtype()));
  }
  if (shared.empty()) return gradients;
  const auto rows = [&](int64_t first, int64_t count) {
    std::vector<Tensor> parts = batches;
    for (Tensor& part : parts) part = part[Slice(first, first + count)];
    return parts;
  };
  std::vector<Tensor> pulled =
      LinearMap(parameters, std::move(shared)).pull_in_batches(losses->shape()[0], rows);
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (pulled[i].defined()) upcalls::add_term(gradients[i], std::move(pulled[i]));
  }
  return gradients;
}

/// The rows of the Jacobians of the losses.
std::vector<Tensor> gradients_of_each_loss(const Edge& losses, const PoolVector<Edge>& parameters) {
  const int64_t samples = losses->shape()[0];
  return LinearMap(parameters, {losses})
      .pull_in_batches(samples, [&](int64_t first, int64_t count) {
        return std::vector{identity_rows(first, count, samples, losses->dtype())};
      });
}

}  // namespace

std::vector<Tensor> per_sample_grad(const Tensor& losses, const TensorList& parameters) {
  const DerivativeScope scope("per_sample_grad", false);
  if (losses.ndim() != 1) {
    fail<ShapeError>("losses has shape ", losses.shape(),
                     "; it needs one number for each sample, so leave the batch unreduced");
  }
  if (is_complex(losses.dtype())) {
    fail<DTypeError>("losses is ", losses.dtype(), "; it needs real numbers");
  }
  const Edge root = edge_of(losses);
  if (!root) {
    fail<AutogradError>(
        "losses is not tracked; call requires_grad_() on the parameters, and "
        "compute it outside NoGradGuard");
  }
  PoolVector<Edge> ends;
  double bytes = 0;
  for (const Tensor& parameter : parameters.tensors()) {
    if (!is_tracked(parameter)) {
      fail<AutogradError>("parameter ", ends.size(),
                          " is not tracked; call requires_grad_() on it before using it");
    }
    ends.push_back(Edge::share(nodes_of_values(parameter).back()));
    bytes += static_cast<double>(parameter.numel() * element_size(parameter.dtype()));
  }
  check_fits_in_memory(bytes * static_cast<double>(losses.numel()),
                       join("a gradient for each of ", losses.numel(), " samples"),
                       "use fewer at a time");
  if (ends.empty()) return {};

  const auto crossings = losses.numel() > 1 ? find_crossings(root, ends) : std::nullopt;
  std::vector<Tensor> gradients = crossings ? gradients_in_one_pass(root, ends, *crossings)
                                            : gradients_of_each_loss(root, ends);
  for (size_t i = 0; i < gradients.size(); ++i) {
    const Tensor& parameter = parameters.tensors()[i];
    Tensor& gradient = gradients[i];
    if (!gradient.defined()) {
      gradient = kernels::filled(losses.shape() + parameter.shape(), 0, parameter.dtype());
    } else if (gradient.dtype() != parameter.dtype() || !try_take_ownership(gradient)) {
      gradient = kernels::copy_of(gradient, parameter.dtype());
    }
  }
  return gradients;
}

}  // namespace tapegrad
