#include "autograd/src/gradients/grad_slot.h"

#include <tapegrad/detail/fork_safe_mutex.h>

#include <array>
#include <bit>
#include <mutex>

#include "autograd/src/tape/record.h"
#include "autograd/src/upcalls.h"
#include "tensor/src/write_tracking/write_log.h"

namespace tapegrad {
namespace {

/// Locks some slots. The locks are striped: slots share a few mutexes, always taken in one order,
/// so that a pass can hold all of its slots at once. No gradient may be dropped under the lock:
/// that can run users' code.
class SlotLock {
 public:
  explicit SlotLock(const GradSlot* slot) : held_(bit_of(slot)) {
    for_each(&detail::ForkSafeMutex::lock);
  }
  explicit SlotLock(std::span<PendingGrad> pending_grads) {
    for (const PendingGrad& pending : pending_grads) held_ |= bit_of(pending.slot.get());
    for_each(&detail::ForkSafeMutex::lock);
  }
  SlotLock(const SlotLock&) = delete;
  SlotLock& operator=(const SlotLock&) = delete;
  ~SlotLock() { for_each(&detail::ForkSafeMutex::unlock); }

 private:
  struct alignas(kCacheLine) Stripe {
    detail::ForkSafeMutex mutex;
  };

  static uint32_t bit_of(const GradSlot* slot) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    return uint32_t{1} << (reinterpret_cast<uintptr_t>(slot) * kGoldenRatio >> 59);
  }

  void for_each(void (detail::ForkSafeMutex::*action)()) const {
    static constinit std::array<Stripe, 32> stripes;
    for (uint32_t rest = held_; rest != 0; rest &= rest - 1) {
      (stripes[static_cast<size_t>(std::countr_zero(rest))].mutex.*action)();
    }
  }

  uint32_t held_ = 0;
};

bool can_add_in_place(const Tensor& stored) {
  return stored.defined() && !thread_state.grad_enabled && !is_tracked(stored) &&
         !stored.is_read_only() && !overlaps_itself(layout_of(stored));
}

}  // namespace

/// Adds a gradient to a locked slot in two steps: the constructor may throw but changes nothing,
/// and `commit` cannot throw. Afterwards the PendingGrad holds whatever was replaced, to be freed
/// outside the lock.
class Accumulation {
 public:
  explicit Accumulation(PendingGrad& pending)
      : stored_(pending.slot->stored_), incoming_(pending.gradient) {
    if (!stored_) return;
    if (can_add_in_place(stored_->dense_term())) {
      prepare_in_place(stored_->dense_term());
    } else if (stored_->try_reserve_to_append(incoming_)) {
      appends_ = true;
    } else {
      Gradient sum = *stored_;
      sum.add(std::move(incoming_));
      sum.make_independent();
      incoming_ = std::move(sum);
    }
  }

  void commit() noexcept {
    if (!stored_) {
      stored_ = std::move(incoming_);
    } else if (appends_) {
      stored_->append(incoming_);
    } else if (in_place_) {
      upcalls::add_raw(stored_->dense_term(), in_place_->offsets, in_place_->values);
      in_place_->write.commit();
    } else {
      std::swap(*stored_, incoming_);
    }
  }

 private:
  struct InPlace : Pooled {
    PendingWrite write;
    Offsets offsets;
    Tensor values;
  };

  /// The user may hold the stored tensor, so it is updated in place.
  void prepare_in_place(const Tensor& stored) {
    const std::optional<Piece> piece = incoming_.as_one_piece();
    const Selection* selection = piece ? piece->region.selection.get() : nullptr;
    const ScopedValue op(thread_state.op, "backward");
    in_place_.reset(new InPlace{{},
                                PendingWrite(stored, selection, {}),
                                offsets_in(layout_of(stored), selection),
                                piece ? piece->values : incoming_.dense()});
  }

  std::optional<Gradient>& stored_;
  Gradient& incoming_;
  bool appends_ = false;
  std::unique_ptr<InPlace> in_place_;
};

void accumulate_grads(std::span<PendingGrad> pending_grads) {
  for (PendingGrad& pending : pending_grads) pending.gradient.make_independent();
  PoolVector<Accumulation> accumulations;
  accumulations.reserve(pending_grads.size());
  const SlotLock lock(pending_grads);
  for (PendingGrad& pending : pending_grads) {
    if (pending.slot->source() != nullptr) accumulations.emplace_back(pending);
  }
  for (Accumulation& accumulation : accumulations) accumulation.commit();
}

bool GradSlot::is_filled() const {
  const SlotLock lock(this);
  return stored_.has_value();
}

Tensor GradSlot::dense() {
  const SlotLock lock(this);
  if (!stored_) return {};
  // Pieces from a pass with create_graph stay on the tape, whatever this thread's modes are now.
  const ScopedValue recording(thread_state.grad_enabled, stored_->is_tracked());
  const ScopedValue unwatched(thread_state.detect_anomaly, false);
  return stored_->dense();
}

std::optional<RowGrad> GradSlot::rows() const {
  const SlotLock lock(this);
  return stored_ && !stored_->is_tracked() ? stored_->as_rows() : std::nullopt;
}

void GradSlot::replace(std::optional<Gradient> gradient) noexcept {
  const SlotLock lock(this);
  stored_.swap(gradient);
}

void GradSlot::close() noexcept {
  set_source(nullptr);
  replace(std::nullopt);
}

}  // namespace tapegrad
