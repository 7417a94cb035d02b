// Listing, finding and replacing the modules of a tree.

#include <cxxabi.h>
#include <tapegrad/nn/module.h>

#include <algorithm>
#include <cstdlib>
#include <unordered_set>

#include "nn/src/modules/module_access.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad::detail {

bool ModuleAccess::contains(const nn::Module& tree, const nn::Module& module) {
  return &tree == &module ||
         std::any_of(tree.entries_.begin(), tree.entries_.end(), [&](const auto& entry) {
           return entry->child && contains(*entry->child, module);
         });
}

void ModuleAccess::check_child(const nn::Module& parent, const std::string& name,
                               const nn::Module* child) {
  if (child == nullptr) fail<ValueError>("'", name, "' is null; pass a module");
  if (contains(*child, parent)) {
    fail<ValueError>("'", name, "' is this module or holds it; a module cannot be its own child");
  }
}

std::pair<const nn::Module*, ModuleEntry*> ModuleAccess::find_child(const nn::Module& root,
                                                                    const std::string& path) {
  const nn::Module* parent = &root;
  for (size_t start = 0;;) {
    const size_t dot = path.find('.', start);
    const auto found = parent->by_name_.find(path.substr(start, dot - start));
    if (found == parent->by_name_.end() || !found->second->child) {
      fail<ValueError>("there is no module '", path.substr(0, dot),
                       "'; named_modules() lists those there are");
    }
    if (dot == std::string::npos) return {parent, found->second};
    parent = found->second->child.get();
    start = dot + 1;
  }
}

}  // namespace tapegrad::detail

namespace tapegrad::nn {
namespace {

using detail::ChildUse;
using detail::ModuleAccess;
using NamedModules = std::vector<std::pair<std::string, std::shared_ptr<Module>>>;

std::string class_name(const std::type_info& type) {
  const auto release = [](char* text) { std::free(text); };
  const std::unique_ptr<char, decltype(release)> name(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr));
  return name ? name.get() : type.name();
}

void list_descendants(const Module& module, const std::string& prefix,
                      std::unordered_set<const Module*>& seen, NamedModules& found) {
  for (const auto& [name, child] : module.named_children()) {
    if (!seen.insert(child.get()).second) continue;
    found.emplace_back(prefix + name, child);
    list_descendants(*child, prefix + name + ".", seen, found);
  }
}

}  // namespace

NamedModules Module::named_children() const {
  NamedModules children;
  for (const auto& entry : entries_) {
    if (entry->child) children.emplace_back(entry->name, entry->child);
  }
  return children;
}

NamedModules Module::named_modules() const {
  NamedModules found;
  found.emplace_back("",
                     std::shared_ptr<Module>(std::shared_ptr<Module>(), const_cast<Module*>(this)));
  std::unordered_set<const Module*> seen;
  list_descendants(*this, "", seen, found);
  return found;
}

Module& Module::submodule(const std::string& path) const {
  if (path.empty()) return const_cast<Module&>(*this);
  const OpScope scope("get_submodule");
  return *ModuleAccess::find_child(*this, path).second->child;
}

void Module::refuse_class(const std::string& name, const Module& found,
                          const std::type_info& wanted) {
  const OpScope scope("get_submodule");
  fail<ValueError>("'", name, "' is a ", class_name(typeid(found)), ", not a ", class_name(wanted),
                   "; ask for it by its own class or a base");
}

Module* Module::child_to_overwrite(const std::string& path, const Module& child) const {
  const OpScope scope("replace_module");
  const detail::ModuleEntry& entry = *ModuleAccess::find_child(*this, path).second;
  Module& old = *entry.child;
  const bool fits = typeid(old) == typeid(child) && !ModuleAccess::contains(child, old);
  const bool is_shared_by_name = entry.use != ChildUse::Reference && entry.child.use_count() > 1;
  return fits && !is_shared_by_name ? &old : nullptr;
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes what the members hold.
void Module::replace_child(const std::string& path, std::shared_ptr<Module> child) {
  const OpScope scope("replace_module");
  const auto [parent, entry] = ModuleAccess::find_child(*this, path);
  ModuleAccess::check_child(*parent, path, child.get());
  const Module& old = *entry->child;
  const Module& given = *child;
  if (entry->use == ChildUse::Reference) {
    fail<ValueError>("register_module gave out a reference to '", path, "', through which the old ",
                     "module would go on running; pass a ", class_name(typeid(old)),
                     " by value, or add that child by add_module and call it by get_submodule");
  }
  if (entry->use == ChildUse::LayerByName && dynamic_cast<const Layer*>(&given) == nullptr) {
    fail<ValueError>("'", path, "' is in a Sequential, and a ", class_name(typeid(given)),
                     " is no Layer; derive it from nn::Layer");
  }
  entry->child = std::move(child);
}

}  // namespace tapegrad::nn
