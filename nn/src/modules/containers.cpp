#include <tapegrad/nn/containers.h>

#include <bit>

#include "nn/src/modules/module_access.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad::nn {
namespace {

Module& item_at(const char* container, const std::vector<const detail::ModuleEntry*>& items,
                int64_t position) {
  const int64_t size = std::ssize(items);
  if (position < -size || position >= size) {
    const OpScope scope(container);
    fail<IndexError>("position ", position, " is outside [", -size, ", ", size, ")");
  }
  return *items[static_cast<size_t>(position < 0 ? position + size : position)]->child;
}

}  // namespace

Layer& Sequential::operator[](int64_t position) const {
  return static_cast<Layer&>(item_at("Sequential", layers_, position));
}

Tensor Sequential::forward(const Tensor& x) {
  Tensor y = x;
  for (const auto* layer : layers_) y = static_cast<Layer&>(*layer->child).forward(y);
  return y;
}

void Sequential::add_child_by_name(const std::string& name, std::shared_ptr<Module> child) {
  layers_.reserve(std::bit_ceil(layers_.size() + 1));
  layers_.push_back(&detail::ModuleAccess::add_child(*this, name, std::move(child),
                                                     detail::ChildUse::LayerByName));
}

void ModuleList::add_child_by_name(const std::string& name, std::shared_ptr<Module> child) {
  const OpScope scope("ModuleList");
  if (name != std::to_string(items_.size())) {
    fail<ValueError>("the name is '", name, "', but a list names its modules by position; call ",
                     "append, or use a ModuleDict");
  }
  items_.reserve(std::bit_ceil(items_.size() + 1));
  items_.push_back(
      &detail::ModuleAccess::add_child(*this, name, std::move(child), detail::ChildUse::Name));
}

Module& ModuleList::operator[](int64_t position) const {
  return item_at("ModuleList", items_, position);
}

int64_t ModuleDict::size() const { return std::ssize(named_children()); }

bool ModuleDict::contains(const std::string& name) const {
  return detail::ModuleAccess::child_named(*this, name) != nullptr;
}

std::vector<std::string> ModuleDict::keys() const {
  std::vector<std::string> names;
  for (auto& child : named_children()) names.push_back(std::move(child.first));
  return names;
}

Lambda::Lambda(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {
  const OpScope scope("Lambda");
  if (!function_) fail<ValueError>("the function is empty; pass one, or use Identity");
}

}  // namespace tapegrad::nn
