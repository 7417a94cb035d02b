#include <tapegrad/detail/fork_safe_mutex.h>
#include <tapegrad/fuse.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "ops/src/fuse/nodes.h"

namespace tapegrad {
namespace {

// Beyond this many signatures a function forgets them all, so that endless new shapes cost no
// memory.
constexpr size_t kMostSignatures = 4096;

constinit detail::ForkSafeMutex signatures_mutex;

}  // namespace

/// A user's function, and its recipe for each default dtype and list of dtypes and shapes. The
/// function can see the shapes, so it is traced for each; but those that give the same ops share
/// their programs.
class detail::FusedTraces {
 public:
  FusedTraces(ElementwiseFunction f, void (*collect_garbage)())
      : f_(std::move(f)), collect_garbage_(collect_garbage) {}

  std::shared_ptr<const Recipe> recipe_for(TensorSpan inputs) {
    PoolVector<int64_t> signature;
    signature.reserve(1 + 6 * inputs.size());
    signature.push_back(static_cast<int64_t>(get_default_dtype()));
    for (const Tensor& x : inputs) {
      signature.push_back(-1 - static_cast<int64_t>(x.dtype()));
      for (const int64_t size : x.shape()) signature.push_back(size);
    }
    {
      const std::lock_guard lock(signatures_mutex);
      if (const auto known = recipes_.find(signature); known != recipes_.end())
        return known->second;
    }
    // f is the user's, so it runs without the lock.
    std::shared_ptr<const Recipe> recipe = trace_recipe(f_, inputs, collect_garbage_);
    // Another thread may have changed it since.
    signature[0] = static_cast<int64_t>(recipe->default_dtype());
    const std::lock_guard lock(signatures_mutex);
    if (recipes_.size() >= kMostSignatures) recipes_.clear();
    if (!latest_ || !(*latest_ == *recipe)) latest_ = std::move(recipe);
    return recipes_.try_emplace({signature.begin(), signature.end()}, latest_).first->second;
  }

 private:
  struct Before {
    using is_transparent = void;
    bool operator()(std::span<const int64_t> a, std::span<const int64_t> b) const {
      return std::lexicographical_compare(a.begin(), a.end(), b.begin(), b.end());
    }
  };

  ElementwiseFunction f_;
  void (*collect_garbage_)();
  std::map<std::vector<int64_t>, std::shared_ptr<const Recipe>, Before> recipes_;
  std::shared_ptr<const Recipe> latest_;
};

std::shared_ptr<detail::FusedTraces> detail::make_traces(ElementwiseFunction f,
                                                         void (*collect_garbage)()) {
  if (!f) throw ValueError("fuse: the function is empty; pass a callable");
  return std::make_shared<FusedTraces>(std::move(f), collect_garbage);
}

FusedFunction fuse(ElementwiseFunction f) {
  return FusedFunction(detail::make_traces(std::move(f), nullptr));
}

Tensor FusedFunction::operator()(const TensorList& inputs) const {
  if (!traces_)
    throw ValueError("fuse: this function was moved from; call the one it was moved to");
  const std::vector<Tensor>& tensors = inputs.tensors();
  if (is_tracing()) return call_fused(traces_->recipe_for(tensors), tensors);
  const OpScope scope("fuse", tensors);
  return call_fused(traces_->recipe_for(tensors), tensors);
}

}  // namespace tapegrad
