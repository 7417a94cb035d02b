#pragma once

#include <atomic>
#include <optional>
#include <span>

#include "autograd/src/gradients/gradient.h"

namespace tapegrad {

struct PendingGrad;

/// A tensor's stored gradient. The tape holds the slot, never the tensor, so there is no cycle.
/// Any thread may use it.
class GradSlot : public Pooled {
 public:
  /// The node whose gradient is stored here; null if there is none.
  const Node* source() const { return source_.load(std::memory_order_relaxed); }
  void set_source(const Node* node) { source_.store(node, std::memory_order_relaxed); }

  bool is_filled() const;
  /// Makes the stored gradient dense and returns it; undefined if there is none.
  Tensor dense();
  std::optional<RowGrad> rows() const;
  void replace(std::optional<Gradient> gradient) noexcept;

  /// The tensor is gone: drops the gradient and takes no more.
  void close() noexcept;

  detail::RefCount refs;

 private:
  friend class Accumulation;

  std::atomic<const Node*> source_{nullptr};
  std::optional<Gradient> stored_;
};

inline void destroy(GradSlot* slot) noexcept { delete slot; }

/// A gradient that is accumulated into its slot when the pass ends, as by PyTorch's AccumulateGrad.
struct PendingGrad {
  Ref<GradSlot> slot;
  Gradient gradient;
};

/// Adds each gradient to its slot: all of them, or none if this throws.
void accumulate_grads(std::span<PendingGrad> pending_grads);

}  // namespace tapegrad
