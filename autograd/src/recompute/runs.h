#pragma once

#include <tapegrad/recompute.h>

#include <cstdint>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "autograd/src/tape/node.h"
#include "tensor/src/write_tracking/access_watcher.h"

// How a segment's function is watched as it runs: see Note [Recompute].
namespace tapegrad {

template <class Value>
using ByStorage =
    std::unordered_map<const Storage*, Value, std::hash<const Storage*>, std::equal_to<>,
                       PoolAllocator<std::pair<const Storage* const, Value>>>;

/// A storage that the function used and did not make. It counts as a save, so that later writes to
/// the storage are tracked by element.
class OutsideStorage {
 public:
  explicit OutsideStorage(Ref<Storage> storage);
  OutsideStorage(const OutsideStorage&) = delete;
  OutsideStorage& operator=(const OutsideStorage&) = delete;
  ~OutsideStorage();

  /// When the function first used it.
  int64_t version;
  bool was_tracked = false;
  bool holds_input = false;

 private:
  Ref<Storage> storage_;
};

/// What the first run took from its surroundings.
struct RunLog {
  ThreadState modes = thread_state;
  DType default_dtype = get_default_dtype();
  ByStorage<OutsideStorage> outside;
  PoolVector<GeneratorState> draws;
};

/// What both kinds of run do: tell the function's own storages from others, and refuse writes to
/// those.
class WatchedRun : public AccessWatcher {
 public:
  WatchedRun(const WatchedRun&) = delete;
  WatchedRun& operator=(const WatchedRun&) = delete;

  /// The run's nodes have this number or a higher one.
  uint64_t first_node() const { return first_node_; }
  bool has_made(const Storage* storage) const { return made_.contains(storage); }

  void on_new_storage(const Storage& storage) final;
  void on_write(const Tensor& x) final;

  /// Throws if a function that is being run on this thread did not make the node.
  static void check_may_store_gradient_of(const Node& node);

 protected:
  WatchedRun();
  ~WatchedRun() = default;

  std::vector<Tensor> call(const TensorListFunction& f, const std::vector<Tensor>& inputs);

  /// The run inside whose function this one began, if any.
  AccessWatcher* const enclosing_ = access_watcher;

 private:
  uint64_t first_node_;
  /// Some are freed by now, but an older storage cannot have the address of one.
  std::unordered_set<const Storage*, std::hash<const Storage*>, std::equal_to<>,
                     PoolAllocator<const Storage*>>
      made_;
};

/// Fills in the log. It is part of any enclosing run, and passes on to that all that it is told.
class FirstRun final : public WatchedRun {
 public:
  explicit FirstRun(RunLog& log) : log_(log) {}

  std::vector<Tensor> run(const TensorListFunction& f, const std::vector<Tensor>& inputs);

  void on_read(const Tensor& x) override;
  GeneratorState on_draw(Generator& generator) override;
  bool sees_as_tracked(const Tensor& x) override;
  bool repeats_changes_to(const Storage* storage) const override;

 private:
  /// Null if the run made x's storage.
  OutsideStorage* log_if_outside(const Tensor& x);

  RunLog& log_;
};

/// Gives the function the surroundings in the log, and throws if it reads what has changed since.
class RepeatedRun final : public WatchedRun {
 public:
  explicit RepeatedRun(const RunLog& log) : log_(log) {}

  std::vector<Tensor> run(const TensorListFunction& f, const std::vector<Tensor>& inputs);

  void on_read(const Tensor& x) override;
  GeneratorState on_draw(Generator& generator) override;
  bool sees_as_tracked(const Tensor& x) override;
  bool repeats_changes_to(const Storage* storage) const override { return !has_made(storage); }

 private:
  const RunLog& log_;
  size_t draws_ = 0;
  /// The elements last found intact. A kernel may ask for its operand once a row.
  ByStorage<Layout> checked_;
  /// Thrown once the function has ended, so that neither a kernel nor a `catch` in it is in the
  /// way.
  std::string stale_read_;
};

}  // namespace tapegrad
