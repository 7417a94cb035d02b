#pragma once

#include <span>
#include <vector>

#include "autograd/src/forward/forward_step.h"
#include "tensor/src/loops/function_ref.h"

namespace tapegrad {

// Note [Forward sweeps]
// Forward mode puts no tangents on tensors. It records the function as usual, and then visits the
// nodes from the oldest to the newest, each with what it saved for backward. So it can be run many
// times on one call of the function, and sees every op that backward sees.
//
// A view's tangents are read from its base's, and a write's are written to them. The last user of a
// buffer takes it, and a view of a buffer that awaits a write is a copy. So a loop over rows works
// in one buffer, and is linear.
//
// This is the nodes that lead from some sources to some outputs. An edge may be null.
class TapeSection {
 public:
  TapeSection(PoolVector<Edge> sources, PoolVector<Edge> outputs);

  using Visit = FunctionRef<void(Node&, std::span<TangentBuffer* const>, TangentBuffer&)>;
  /// Gives each source its seed, visits each node that any reach, and returns what the outputs
  /// got. Undefined tensors stand for zeros.
  std::vector<Tensor> sweep(const std::vector<Tensor>& seeds, Visit visit) const;

  const PoolVector<Edge>& sources() const { return sources_; }
  const PoolVector<Edge>& outputs() const { return outputs_; }
  /// The nodes between them that have hooks, views that a sweep skips included.
  const PoolVector<Node*>& hooked() const { return hooked_; }
  bool has_custom_op() const { return has_custom_op_; }

  /// What one tangent costs.
  struct Size {
    int64_t nodes = 0;
    /// Written by all the nodes.
    int64_t elements = 0;
    /// Held at once.
    int64_t peak_bytes = 0;
  };
  Size size() const;

 private:
  static constexpr int64_t kAbsent = -1;

  struct Entry {
    Node* node;
    /// Where its edges start in `links_`.
    size_t first_link = 0;
    int64_t users = 0;
    bool awaits_write = false;
    bool is_source = false;
  };

  int64_t place_of(const Edge& edge) const;
  std::span<const int64_t> links_of(const Entry& entry) const {
    return {links_.data() + entry.first_link, entry.is_source ? 0 : entry.node->edges().size()};
  }

  PoolVector<Edge> sources_, outputs_;
  /// The nodes that depend on a source, from the oldest. One without users is skipped.
  PoolVector<Entry> entries_;
  /// For each edge of each entry, the entry that it leads to.
  PoolVector<int64_t> links_;
  PoolVector<Node*> hooked_;
  bool has_custom_op_ = false;
};

}  // namespace tapegrad
