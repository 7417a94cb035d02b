#include <tapegrad/detail/flat_module.h>
#include <tapegrad/modes.h>
#include <tapegrad/nn/module.h>

#include <bit>
#include <map>
#include <unordered_set>

#include "autograd/src/tape/leaf_edits.h"
#include "nn/src/modules/cast_with_layout.h"
#include "nn/src/modules/module_access.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad::detail {

void ModuleAccess::collect(const nn::Module& module, const std::string& prefix,
                           std::vector<TensorSlot>& found) {
  for (const auto& entry : module.entries_) {
    if (!entry->tensor.defined()) continue;
    const bool is_parameter = entry->kind == ModuleEntry::Kind::Parameter;
    const bool is_saved = entry->kind != ModuleEntry::Kind::UnsavedBuffer;
    found.push_back({prefix + entry->name, is_parameter, is_saved, &entry->tensor});
  }
  for (const auto& entry : module.entries_) {
    if (entry->child) collect(*entry->child, prefix + entry->name + ".", found);
  }
}

std::vector<TensorSlot> ModuleAccess::slots(const nn::Module& module) {
  std::vector<TensorSlot> found;
  collect(module, "", found);
  return found;
}

std::vector<TensorSlot> ModuleAccess::distinct_slots(const nn::Module& module) {
  std::vector<TensorSlot> distinct;
  std::unordered_set<const void*> seen;
  for (TensorSlot& slot : slots(module)) {
    if (seen.insert(tensor_id(*slot.tensor)).second) distinct.push_back(std::move(slot));
  }
  return distinct;
}

void check_new_name(const std::map<std::string, ModuleEntry*>& taken, const std::string& name) {
  if (name.empty() || name.find('.') != std::string::npos) {
    fail<ValueError>("the name is '", name, "'; it needs at least one character and no dot");
  }
  if (taken.contains(name)) fail<ValueError>("the name '", name, "' is taken; choose another");
}

void add_flat_tensor(nn::Module& module, std::string name, bool is_parameter, bool is_saved,
                     const Tensor& x) {
  using enum ModuleEntry::Kind;
  const auto kind = is_parameter ? Parameter : is_saved ? Buffer : UnsavedBuffer;
  ModuleAccess::entries(module).push_back(
      std::make_unique<ModuleEntry>(ModuleEntry{std::move(name), kind, x}));
}

const void* tensor_id(const Tensor& x) { return &header_of(x); }

}  // namespace tapegrad::detail

namespace tapegrad::nn {
namespace {

using detail::check_new_name;
using detail::ModuleAccess;
using detail::ModuleEntry;
using detail::TensorSlot;

NamedTensors named_tensors(const Module& module, bool parameters) {
  NamedTensors named;
  for (TensorSlot& slot : ModuleAccess::distinct_slots(module)) {
    if (slot.is_parameter == parameters) named.emplace_back(std::move(slot.name), *slot.tensor);
  }
  return named;
}

}  // namespace

Module::Module() = default;
Module::Module(Module&& other) noexcept = default;
Module::~Module() = default;

ModuleEntry& Module::add_entry(ModuleEntry entry) {
  auto owned = std::make_unique<ModuleEntry>(std::move(entry));
  entries_.reserve(std::bit_ceil(entries_.size() + 1));
  by_name_.emplace(owned->name, owned.get());
  return *entries_.emplace_back(std::move(owned));
}

Tensor& Module::register_parameter(const std::string& name, const Tensor& value) {
  const OpScope scope("register_parameter");
  check_new_name(by_name_, name);
  if (value.defined()) {
    if (!value.is_leaf()) {
      fail<AutogradError>("'", name, "' is the result of a recorded op; pass its detach()");
    }
    value.requires_grad_();
  }
  return add_entry({name, ModuleEntry::Kind::Parameter, value}).tensor;
}

Tensor& Module::register_buffer(const std::string& name, const Tensor& value) {
  return register_buffer(name, value, {});
}

Tensor& Module::register_buffer(const std::string& name, const Tensor& value,
                                const BufferOptions& options) {
  const OpScope scope("register_buffer");
  check_new_name(by_name_, name);
  if (value.defined() && value.requires_grad()) {
    fail<AutogradError>("'", name, "' requires grad; pass its detach(), or make it a parameter");
  }
  using enum ModuleEntry::Kind;
  return add_entry({name, options.persistent ? Buffer : UnsavedBuffer, value}).tensor;
}

std::vector<Tensor> Module::parameters() const {
  std::vector<Tensor> tensors;
  for (auto& named : named_parameters()) tensors.push_back(std::move(named.second));
  return tensors;
}

NamedTensors Module::named_parameters() const { return named_tensors(*this, true); }

NamedTensors Module::named_buffers() const { return named_tensors(*this, false); }

void Module::train(bool on) {
  training_ = on;
  for (const auto& entry : entries_) {
    if (entry->child) entry->child->train(on);
  }
}

void Module::zero_grad() const {
  for (const auto& entry : entries_) {
    if (entry->child) entry->child->zero_grad();
    if (entry->tensor.defined()) entry->tensor.zero_grad();
  }
}

void Module::requires_grad_(bool on) const {
  for (const Tensor& parameter : parameters()) parameter.requires_grad_(on);
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes what the members hold.
void Module::to(DType dtype) {
  const OpScope scope("Module::to");
  check_valid(dtype);
  if (!is_differentiable(dtype)) {
    fail<DTypeError>("got ", dtype, "; it needs a floating or complex dtype");
  }
  const NoGradGuard no_grad;
  std::vector<std::pair<Tensor, Tensor>> swaps;
  for (const TensorSlot& slot : ModuleAccess::distinct_slots(*this)) {
    const Tensor& x = *slot.tensor;
    if (!is_differentiable(x.dtype())) continue;
    const DType wanted = of_same_kind(x.dtype(), dtype);
    if (wanted == x.dtype()) continue;
    const bool trained = slot.is_parameter && x.requires_grad();
    swaps.emplace_back(x, cast_with_layout(x, x, wanted).requires_grad_(trained));
  }
  for (const auto& [original, copy] : swaps) convert_in_place(original, copy);
}

TensorMap Module::state_dict() const {
  TensorMap state;
  for (const TensorSlot& slot : ModuleAccess::slots(*this)) {
    if (slot.is_saved) state.emplace(slot.name, slot.tensor->detach());
  }
  return state;
}

}  // namespace tapegrad::nn
