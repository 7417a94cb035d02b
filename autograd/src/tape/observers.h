// Internal interface, open to grad_ops/.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "autograd/src/gradients/grad_slot.h"

namespace tapegrad {

struct Hook {
  std::function<Tensor(const Tensor&)> call;
  CallSite site;
};

/// By a number that rises with each hook added, which is the order in which they run.
using HookList = std::map<uint64_t, std::shared_ptr<Hook>>;

/// What receives a node's gradient besides its backward rule: hooks, and a slot to store it in.
struct Observers : Pooled {
  /// Shared with the other nodes of a view, and so that a HookHandle can outlive the node.
  std::shared_ptr<HookList> hooks;
  /// Gets the gradient as long as this node is the slot's source.
  Ref<GradSlot> slot;

  bool has_hooks() const { return hooks && !hooks->empty(); }
  bool stores_gradient_of(const Node& node) const { return slot && slot->source() == &node; }
};

}  // namespace tapegrad
