#include "nn/src/modules/state_load.h"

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
  if (kind_of(entry.dtype()) > kind_of(dtype)) {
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

ModuleLoad::ModuleLoad(const nn::Module& module, const TensorMap& state, CallSite site) {
  StateMatch match(state);
  for (const detail::TensorSlot& slot : detail::ModuleAccess::slots(module)) {
    const Tensor& target = *slot.tensor;
    copies_.push_back({target, match.take(slot.name, target.shape(), target.dtype())});
  }
  match.check("module");
  writes_.reserve(copies_.size());
  for (const Copy& copy : copies_) {
    check_writable(copy.to);
    writes_.emplace_back(copy.to, nullptr, site);
  }
}

void ModuleLoad::commit() {
  for (const Copy& copy : copies_) kernels::copy(copy.to, copy.from);
  for (PendingWrite& write : writes_) write.commit();
}

}  // namespace tapegrad
