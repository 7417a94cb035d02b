#include "autograd/src/recompute/runs.h"

#include <utility>

#include "autograd/src/recompute/fingerprint.h"
#include "autograd/src/tape/history.h"
#include "autograd/src/tape/tape_walk.h"
#include "tensor/src/core/default_dtype.h"
#include "tensor/src/core/raw_access.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/random/philox.h"
#include "tensor/src/write_tracking/write_log.h"

namespace tapegrad {
namespace {

class WatcherScope {
 public:
  explicit WatcherScope(AccessWatcher& watcher) : watcher_(access_watcher, &watcher) {
    ++access_watcher_count;
  }
  WatcherScope(const WatcherScope&) = delete;
  WatcherScope& operator=(const WatcherScope&) = delete;
  ~WatcherScope() { --access_watcher_count; }

 private:
  ScopedValue<AccessWatcher*> watcher_;
};

}  // namespace

OutsideStorage::OutsideStorage(Ref<Storage> storage)
    : version(storage->version), storage_(std::move(storage)) {
  add_save(*storage_);
}

OutsideStorage::~OutsideStorage() { drop_save(*storage_); }

WatchedRun::WatchedRun() : first_node_(next_node_number()) {}

std::vector<Tensor> WatchedRun::call(const TensorListFunction& f,
                                     const std::vector<Tensor>& inputs) {
  const WatcherScope watching(*this);
  const CallbackScope callback;
  return f(inputs).tensors();
}

void WatchedRun::on_new_storage(const Storage& storage) {
  made_.insert(&storage);
  if (enclosing_ != nullptr) enclosing_->on_new_storage(storage);
}

void WatchedRun::on_write(const Tensor& x) {
  if (has_made(impl(x).storage.get())) return;
  fail<AutogradError>("the destination, ", x.dtype(), x.shape(),
                      ", is from outside a function that recompute runs again in backward, so it "
                      "would be written twice; write to a clone() and return that, or write "
                      "outside the function");
}

void WatchedRun::check_may_store_gradient_of(const Node& node) {
  if (!is_watched() || node.number() >= static_cast<WatchedRun*>(access_watcher)->first_node_) {
    return;
  }
  throw AutogradError(
      "backward: it is called in a function that recompute runs again, and would add twice to the "
      "gradient of a tensor from outside; use grad(), or call backward outside the function");
}

std::vector<Tensor> FirstRun::run(const TensorListFunction& f, const std::vector<Tensor>& inputs) {
  for (const Tensor& input : inputs) {
    OutsideStorage& storage = *log_if_outside(input);
    storage.holds_input = true;
    storage.was_tracked = storage.was_tracked || is_tracked(input);
  }
  return call(f, inputs);
}

OutsideStorage* FirstRun::log_if_outside(const Tensor& x) {
  const Ref<Storage>& storage = impl(x).storage;
  if (has_made(storage.get())) return nullptr;
  return &log_.outside.try_emplace(storage.get(), storage).first->second;
}

void FirstRun::on_read(const Tensor& x) {
  if (log_if_outside(x) != nullptr && enclosing_ != nullptr) enclosing_->on_read(x);
}

GeneratorState FirstRun::on_draw(Generator& generator) {
  GeneratorState& drawn = log_.draws.emplace_back();
  const ScopedValue passed_on(access_watcher, enclosing_);
  return drawn = next_stream(generator);
}

bool FirstRun::sees_as_tracked(const Tensor& x) {
  if (has_made(impl(x).storage.get())) return true;
  if (enclosing_ != nullptr && !enclosing_->sees_as_tracked(x)) return false;
  return log_if_outside(x)->was_tracked = true;
}

bool FirstRun::repeats_changes_to(const Storage* storage) const {
  return enclosing_ != nullptr && enclosing_->repeats_changes_to(storage);
}

std::vector<Tensor> RepeatedRun::run(const TensorListFunction& f,
                                     const std::vector<Tensor>& inputs) {
  const ScopedValue modes(thread_state, log_.modes);
  const PinnedDefaultDType pinned(log_.default_dtype);
  // What f does is no part of a custom backward that happens to be running.
  const ScopedValue raw_accesses(raw_access_count, 0);
  try {
    std::vector<Tensor> outputs = call(f, inputs);
    if (stale_read_.empty()) return outputs;
  } catch (const Error&) {
    if (stale_read_.empty()) throw;
  }
  throw AutogradError(stale_read_);
}

void RepeatedRun::on_read(const Tensor& x) {
  const Storage* storage = impl(x).storage.get();
  const auto logged = log_.outside.find(storage);
  if (logged == log_.outside.end() || logged->second.version == storage->version) return;
  const Layout& layout = layout_of(x);
  const auto [checked, is_new] = checked_.try_emplace(storage);
  const Layout last = std::exchange(checked->second, layout);
  const bool is_known = !is_new && last.offset == layout.offset && last.shape == layout.shape &&
                        last.strides == layout.strides;
  if (is_known || !stale_read_.empty()) return;

  const Unwatched unwatched;
  const SavedValues then = values_at_version(x, logged->second.version);
  const bool is_preserved = then.values.defined();
  // Old values are preserved a page or a storage at a time, so x's may be among them unchanged.
  if (is_preserved &&
      (is_same_tensor(then.values, x) || Fingerprint::of(then.values) == Fingerprint::of(x))) {
    return;
  }
  const WriteSite& write = is_preserved ? storage->log->last_write : then.overwritten_by;
  stale_read_ = join("backward: recompute's function read a ", x.dtype(), " tensor of shape ",
                     x.shape(), ", and ", write.op, " at ", write.call,
                     " overwrote elements of it, so it cannot be run again; write after backward, "
                     "give it a clone(), or pass the tensor as an input and write under a "
                     "PreserveSavedGuard");
}

GeneratorState RepeatedRun::on_draw(Generator& /*generator*/) {
  if (draws_ < log_.draws.size()) return log_.draws[draws_++];
  throw AutogradError(
      "backward: recompute's function drew more random numbers when it was run again; call "
      "train() or eval(), and change what the function captures, only after backward");
}

bool RepeatedRun::sees_as_tracked(const Tensor& x) {
  const auto logged = log_.outside.find(impl(x).storage.get());
  return logged == log_.outside.end() || logged->second.was_tracked;
}

}  // namespace tapegrad
