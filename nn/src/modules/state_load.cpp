#include "nn/src/modules/state_load.h"

#include <utility>
#include <vector>

#include "nn/src/modules/module_access.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {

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
  std::vector<std::pair<Tensor, Tensor>> copies;
  for (const detail::TensorSlot& slot : detail::ModuleAccess::slots(module)) {
    const Tensor& target = *slot.tensor;
    copies.emplace_back(target, match.take(slot.name, target.shape(), target.dtype()));
  }
  match.check("module");
  WriteBatch writes(site, copies.size());
  for (const auto& [target, values] : copies) writes.add_copy(target, values);
  return writes;
}

}  // namespace tapegrad
