#include "nn/src/modules/state_load.h"

#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "nn/src/modules/module_access.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

struct SlotLoad {
  std::string name;
  Tensor target;
  Tensor values;
};

/// Loads tensors of one storage into a scratch one, to see whether any overwrites another.
void check_agreement(const std::vector<const SlotLoad*>& loads) {
  int64_t size = 0;
  for (const SlotLoad* load : loads) {
    check_writable(load->target);
    size = std::max(size, offset_range(layout_of(load->target)).highest + 1);
  }
  const Tensor scratch = allocate({size}, loads[0]->target.dtype());
  for (const SlotLoad* load : loads) copy_(alias(scratch, layout_of(load->target)), load->values);
  for (const SlotLoad* load : loads) {
    const Tensor kept = alias(scratch, layout_of(load->target));
    const Tensor both_nan = logical_and(isnan(kept), isnan(load->values));
    if (all(logical_or(equal(kept, load->values), both_nan)).item<bool>()) continue;
    std::string names;
    for (const SlotLoad* other : loads) {
      if (!may_share_memory(other->target, load->target)) continue;
      names += join(names.empty() ? "'" : " and '", other->name, "'");
    }
    fail<TieError>(names,
                   " are tied, but the state gives them different values; make those agree, ",
                   "or untie the tensors before loading");
  }
}

/// Tensors are tied by being one, and also by being views of one another.
void check_ties(const std::vector<SlotLoad>& loads) {
  std::map<std::pair<const std::byte*, DType>, std::vector<const SlotLoad*>> by_storage;
  for (const SlotLoad& load : loads) {
    const Tensor& x = load.target;
    if (x.numel() == 0) continue;
    const std::byte* start = bytes_of(x) - layout_of(x).offset * element_size(x.dtype());
    by_storage[{start, x.dtype()}].push_back(&load);
  }
  for (const auto& [storage, sharing] : by_storage) {
    if (sharing.size() > 1) check_agreement(sharing);
  }
}

}  // namespace

Tensor StateMatch::take(const std::string& name, const Shape& shape, DType dtype) {
  taken_.insert(name);
  const auto found = given_.find(name);
  if (found == given_.end() || !found->second.defined()) {
    complain(name, "is missing");
    return {};
  }
  const Tensor& entry = found->second;
  if (entry.shape() != shape) {
    complain(name, join("has shape ", entry.shape(), "; it needs ", shape));
    return {};
  }
  if (is_higher_kind(entry.dtype(), dtype)) {
    complain(name, join("is ", entry.dtype(), ", which does not fit ", dtype));
    return {};
  }
  return kernels::copy_of(entry, dtype);
}

void StateMatch::complain(const std::string& name, const std::string& fault) {
  faults_ += join("\n  '", name, "' ", fault);
}

void StateMatch::check(const char* owner) {
  for (const auto& entry : given_) {
    if (!taken_.contains(entry.first)) complain(entry.first, "is not expected");
  }
  if (!faults_.empty()) fail<ValueError>("the state does not fit the ", owner, ":", faults_);
}

WriteBatch prepare_load(const nn::Module& module, const TensorMap& state, CallSite site) {
  StateMatch match(state);
  std::vector<SlotLoad> loads;
  for (const detail::TensorSlot& slot : detail::ModuleAccess::slots(module)) {
    const Tensor& target = *slot.tensor;
    loads.push_back({slot.name, target, match.take(slot.name, target.shape(), target.dtype())});
  }
  match.check("module");
  check_ties(loads);
  WriteBatch writes(site, loads.size());
  for (const SlotLoad& load : loads) writes.add_copy(load.target, load.values);
  return writes;
}

}  // namespace tapegrad
