#include "tensor/src/write_tracking/write_log.h"

#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/tensor_impl.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/threads/thread_state.h"
#include "tensor/src/write_tracking/access_watcher.h"
#include "tensor/src/write_tracking/stamps.h"
#include "tensor/src/write_tracking/undo_log.h"

namespace tapegrad {

struct Overwrites : Pooled {
  /// Ordinary writes, whose old values are gone.
  Stamps stamps;
  /// Writes under PreserveSavedGuard, and those to 16-bit floats.
  UndoLog undo_log;
};

WriteLog::~WriteLog() { forget_overwrites(); }

void WriteLog::forget_overwrites() noexcept {
  if (overwrites.load(std::memory_order_relaxed) != nullptr) delete overwrites.exchange(nullptr);
}

PendingWrite::PendingWrite(const Tensor& x, const Selection* selection, CallSite site)
    : site_{current_op(), site} {
  if ((selection != nullptr ? selection->shape.numel() : x.numel()) == 0) return;
  if (is_watched()) access_watcher->on_write(x);
  storage_ = impl(x).storage.get();
  if (storage_->log == nullptr) storage_->log = new WriteLog;
  if (storage_->saves.load(std::memory_order_acquire) == 0) return;

  add_save(*storage_);
  pin_.reset(storage_);
  WriteLog& log = *storage_->log;
  if (log.overwrites.load() == nullptr) log.overwrites.store(new Overwrites);
  Overwrites& overwrites = *log.overwrites.load();
  const bool whole = selection == nullptr &&
                     static_cast<size_t>(x.numel() * element_size(x.dtype())) == storage_->bytes &&
                     !overlaps_itself(layout_of(x));
  if (!whole) offsets_ = offsets_in(layout_of(x), selection);
  const Offsets* offsets = whole ? nullptr : &*offsets_;
  // See Note [16-bit floats].
  if (thread_state.preserve_saved || is_half(x.dtype())) {
    overwrites.undo_log.save_old_values(*storage_, x.dtype(), offsets, storage_->version + 1);
  } else {
    overwrites.stamps.reserve(offsets, site_);
    stamped_ = true;
  }
}

void PendingWrite::commit() noexcept {
  if (storage_ == nullptr) return;
  ++storage_->version;
  storage_->log->last_write = site_;
  if (stamped_) {
    storage_->log->overwrites.load()->stamps.mark(offsets_ ? &*offsets_ : nullptr, site_,
                                                  storage_->version);
  }
}

SavedValues values_at_version(const Tensor& x, int64_t version) {
  const WriteLog* log = impl(x).storage->log;
  const Overwrites* overwrites = log != nullptr ? log->overwrites.load() : nullptr;
  if (overwrites == nullptr || x.numel() == 0) return {x, {}};
  if (const auto culprit = overwrites->stamps.write_after(version, Offsets(layout_of(x)))) {
    return {Tensor(), *culprit};
  }
  const Tensor rebuilt = overwrites->undo_log.rebuild(x, version);
  return {rebuilt.defined() ? rebuilt : x, {}};
}

}  // namespace tapegrad
