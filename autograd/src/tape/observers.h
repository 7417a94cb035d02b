#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "autograd/src/gradients/grad_slot.h"

namespace tapegrad {

using Hook = std::function<Tensor(const Tensor&)>;
using HookList = std::vector<std::shared_ptr<Hook>>;

/// What receives a node's gradient besides its backward rule: hooks, and a slot to store it in.
struct Observers : Pooled {
  /// Shared so that a HookHandle can outlive the node.
  std::shared_ptr<HookList> hooks;
  /// Gets the gradient as long as this node is the slot's source.
  Ref<GradSlot> slot;
};

}  // namespace tapegrad
