#pragma once

#include <memory>
#include <vector>

#include "grad_ops/src/derivatives/tape_section.h"

namespace tapegrad {

/// Null for a tensor that is undefined or not tracked.
PoolVector<Edge> edges_of(const std::vector<Tensor>& tensors);

/// The derivative of some nodes by others, as a map that can be applied many times. It takes and
/// gives batches, in which an undefined tensor means zeros. The work is recorded if ops are.
class LinearMap {
 public:
  LinearMap(PoolVector<Edge> sources, PoolVector<Edge> outputs)
      : section_(std::move(sources), std::move(outputs)) {}

  /// The JVP: the outputs' tangents, given the sources'. Throws AutogradError for a custom op
  /// without a forward rule, and for a hook that replaces its gradient.
  std::vector<Tensor> push(const std::vector<Tensor>& tangents);

  /// The VJP: the sources' gradients, given the outputs'.
  std::vector<Tensor> pull(const std::vector<Tensor>& gradients);

  /// `pull` for any `count` of gradients, which `rows(first, length)` gives a batch at a time.
  /// Nothing is recorded.
  std::vector<Tensor> pull_in_batches(int64_t count,
                                      FunctionRef<std::vector<Tensor>(int64_t, int64_t)> rows);

  /// How many of `count` tangents or gradients to take at once, which bounds the memory.
  int64_t batch_size(int64_t count) const;

  /// Whether so many tangents are likely to cost less than so many gradients.
  bool prefers_forward(int64_t tangents, int64_t gradients) const;

  const TapeSection& section() const { return section_; }

 private:
  /// Whether backward runs users' code, which may be unrecorded or not linear.
  bool is_opaque() const { return section_.has_custom_op() || !section_.hooked().empty(); }
  void check_hooks_only_look();
  std::vector<Tensor> sweep(const std::vector<Tensor>& tangents) const;
  std::vector<Tensor> run_backward_pass(const std::vector<Tensor>& seeds, bool strong_zero) const;
  std::vector<Tensor> pull_one_by_one(const std::vector<Tensor>& gradients, bool strong_zero) const;
  LinearMap& transposed();

  TapeSection section_;
  /// A recorded backward pass is linear in its seeds, so pushing through it pulls a whole batch.
  std::unique_ptr<LinearMap> transposed_;
  bool hooks_are_checked_ = false;
  bool needs_care_ = false;
};

}  // namespace tapegrad
