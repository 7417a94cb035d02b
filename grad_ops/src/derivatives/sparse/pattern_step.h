#pragma once

#include "autograd/src/forward/forward_step.h"
#include "grad_ops/src/derivatives/sparse/dependency_sets.h"
#include "tensor/src/indexing/offsets.h"

namespace tapegrad {

// Note [Sparsity patterns]
// A pattern is found by a forward sweep whose one "tangent" holds, for each element, the number of
// the set of inputs that it can depend on. A node that only moves elements moves these with its
// `jvp`. Any other unites them where it would add, and looks at no values: an entry that happens to
// be zero is in the pattern, and so is each candidate of a choice.
class PatternStep : public ForwardStep {
 public:
  PatternStep(Node& node, std::span<TangentBuffer* const> inputs, TangentBuffer& own,
              DependencySets& sets)
      : ForwardStep(node, kSweep, inputs, own), sets_(sets) {}

  /// Unites the result's sets with these, which have as many elements.
  void include(const Tensor& ids);
  /// The same for those of an input, if it has any, through the node's coupling.
  void include_coupled(int64_t input);

  /// The sets of a result, in the coupling's shape for it, given those of an input.
  Tensor coupled(const Tensor& ids, const Coupling& coupling);
  /// Unites the sets at `offsets` in x with `ids`, which broadcast to them.
  void unite_into(const Tensor& x, const Offsets& offsets, const Tensor& ids);

  DependencySets& sets() { return sets_; }

 private:
  static constexpr Sweep kSweep{.holds_sets = true};

  DependencySets& sets_;
};

}  // namespace tapegrad
