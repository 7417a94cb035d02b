// Internal interface, open to grad_ops/src/derivatives/.
#pragma once

#include <functional>
#include <map>
#include <span>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/gradients/grad_slot.h"

namespace tapegrad {

/// Between two nodes: throws if the host wants a long pass to stop, as on Ctrl-C.
void check_for_interrupt();

/// One backward pass. Unless it frees early, nothing outside it changes until every rule has run,
/// so a pass that throws leaves gradients and saved tensors as they were, and can be run again.
class BackwardPass {
 public:
  explicit BackwardPass(bool strong_zero) : strong_zero_(strong_zero) {}

  /// Runs only the nodes that lead to `targets`, and captures their gradients instead of
  /// accumulating into any leaf.
  void restrict_to(std::span<const Edge> roots, std::span<const Edge> targets);

  /// Makes each view send its gradient straight to its base, even from inside one that is a target.
  void bypass_parent_views() { bypasses_parents_ = true; }

  /// Makes `run` free each node's saved tensors once it has run, and store each gradient once it is
  /// whole. Call it after any `restrict_to`, and before `seed`.
  void free_early(std::span<const Edge> roots);

  /// The caller keeps `root` alive.
  void seed(Node& root, Tensor gradient);

  void run();

  /// Whether the pass visits this node. Always true without `restrict_to`.
  bool is_needed(const Node& node) const;

  /// After `run`: a target's gradient, sharing memory with nothing else. Undefined if none came.
  Tensor gradient_of(const Node& target);

  /// Accumulates the leaves' gradients, then frees the saved tensors unless `retain_graph`.
  void finish(bool retain_graph);

 private:
  /// Highest sequence number first, which is the order in which nodes run.
  template <class Value>
  using ByNumber =
      std::map<uint64_t, Value, std::greater<>, PoolAllocator<std::pair<const uint64_t, Value>>>;

  /// The node that sends a leaf the last term of its gradient, by their numbers.
  struct LastUse {
    uint64_t user;
    uint64_t leaf;
  };

  /// Whether this view is observed, or nested in one that is: see Note [Observed views].
  bool is_in_observed_view(Node& view);
  InputBuffer& buffer_for(Node& node);
  ByNumber<InputBuffer>::iterator next_to_visit();
  void visit(InputBuffer& buffer);
  void notify_observers(InputBuffer& buffer);
  void store_pending_grads();

  ByNumber<InputBuffer> waiting_;
  PoolVector<InputBuffer*> inputs_;
  PoolVector<PendingGrad> pending_grads_;
  PoolVector<Node*> ran_with_saves_;
  ByNumber<bool> in_observed_view_;

  bool strong_zero_;
  bool frees_early_ = false;
  /// By ascending user. Only when freeing early.
  PoolVector<LastUse> last_uses_;
  bool restricted_ = false;
  bool asks_for_views_ = false;
  bool bypasses_parents_ = false;
  /// The numbers of the nodes that lead to a target, ascending.
  PoolVector<uint64_t> needed_nodes_;
  ByNumber<Tensor> targets_;
};

}  // namespace tapegrad
