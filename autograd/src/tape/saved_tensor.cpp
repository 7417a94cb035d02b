#include "autograd/src/tape/saved_tensor.h"

#include <cassert>

#include "autograd/src/recompute/recomputed_values.h"
#include "autograd/src/recompute/segment.h"
#include "autograd/src/tape/history.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/write_tracking/write_log.h"

namespace tapegrad {

SavedTensor::~SavedTensor() { release(); }

void SavedTensor::save(const Tensor& x) { save(x, edge_of(x)); }

void SavedTensor::save_result(const Tensor& result) {
  save(result, nullptr);
  role_ = Role::Result;
}

void SavedTensor::save(const Tensor& x, Edge edge) {
  assert(!was_saved());
  role_ = Role::Input;
  layout_.set(x);
  storage_ = impl(x).storage;
  add_save(*storage_);
  version_ = storage_->version;
  edge_ = std::move(edge);
}

void SavedTensor::share_values(const SavedTensor& other) {
  assert(!was_saved());
  if (!other.storage_) {
    role_ = Role::Input;
    return defer_to(*other.deferred_);
  }
  save(wrap_storage(other.storage_, other.layout_.layout(), other.layout_.dtype()), nullptr);
  version_ = other.version_;
}

void SavedTensor::defer_to(DeferredSave& source) noexcept {
  source.segment->refs.add();
  drop_values();
  deferred_ = &source;
}

void SavedTensor::release() noexcept {
  if (!storage_ && deferred_ == nullptr) return;
  drop_values();
  edge_ = nullptr;
}

void SavedTensor::drop_values() noexcept {
  const Ref<Segment> segment =
      Ref<Segment>::adopt(deferred() != nullptr ? deferred_->segment : nullptr);
  if (storage_) drop_save(*storage_);
  deferred_ = nullptr;
  storage_ = nullptr;
  layout_.clear();
}

Tensor SavedTensor::unpack(const char* saved_by, Node* edge) const {
  assert(was_saved());
  if (!storage_) {
    if (deferred_ != nullptr) return RecomputedValues::unpack(*deferred_, saved_by, edge);
    throw AutogradError(
        join("backward: an earlier pass released the tensors that ", saved_by,
             " saved; pass {.retain_graph = true} to that pass, and no free_early"));
  }
  Tensor values = wrap_storage(storage_, layout_.layout(), layout_.dtype());
  if (storage_->version != version_) {
    SavedValues saved = values_at_version(values, version_);
    if (!saved.values.defined()) {
      throw AutogradError(
          join("backward: ", saved_by, " saved a ", values.dtype(), " tensor of shape ",
               values.shape(), ", and ", saved.overwritten_by.op, " at ", saved.overwritten_by.call,
               " overwrote elements of it; write to a clone(), use the out-of-place "
               "op, write after backward, or write under a PreserveSavedGuard"));
    }
    values = std::move(saved.values);
  }
  if (edge != nullptr && thread_state.grad_enabled) set_history(values, Edge::share(edge));
  return values;
}

}  // namespace tapegrad
