// Adding, listing, finding and replacing the modules of a tree.

#include <cxxabi.h>
#include <tapegrad/nn/module.h>

#include <algorithm>
#include <cstdlib>
#include <unordered_set>

#include "nn/src/modules/module_access.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad::detail {
namespace {

std::string class_name(const std::type_info& type) {
  const auto release = [](char* text) { std::free(text); };
  const std::unique_ptr<char, decltype(release)> name(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr));
  return name ? name.get() : type.name();
}

void check_child(const nn::Module& parent, const std::string& name, const nn::Module* child,
                 ChildUse use) {
  if (child == nullptr) fail<ValueError>("'", name, "' is null; pass a module");
  if (ModuleAccess::contains(*child, parent)) {
    fail<ValueError>("'", name, "' is this module or holds it; a module cannot be its own child");
  }
  if (use == ChildUse::LayerByName && dynamic_cast<const nn::Layer*>(child) == nullptr) {
    fail<ValueError>("'", name, "' is in a Sequential, and a ", class_name(typeid(*child)),
                     " is no Layer; derive it from nn::Layer");
  }
}

/// The module that has the child at a dotted path, and its entry for that child.
std::pair<const nn::Module*, ModuleEntry*> find_child(const nn::Module& root,
                                                      const std::string& path) {
  const nn::Module* parent = &root;
  for (size_t start = 0;;) {
    const size_t dot = path.find('.', start);
    ModuleEntry* entry = ModuleAccess::child_named(*parent, path.substr(start, dot - start));
    if (entry == nullptr) {
      fail<ValueError>("there is no module '", path.substr(0, dot),
                       "'; named_modules() lists those there are");
    }
    if (dot == std::string::npos) return {parent, entry};
    parent = entry->child.get();
    start = dot + 1;
  }
}

}  // namespace

bool ModuleAccess::contains(const nn::Module& tree, const nn::Module& module) {
  return &tree == &module ||
         std::any_of(tree.entries_.begin(), tree.entries_.end(), [&](const auto& entry) {
           return entry->child && contains(*entry->child, module);
         });
}

const ModuleEntry& ModuleAccess::add_child(nn::Module& parent, const std::string& name,
                                           std::shared_ptr<nn::Module> child, ChildUse use) {
  const OpScope scope(use == ChildUse::Reference ? "register_module" : "add_module");
  check_new_name(parent.by_name_, name);
  check_child(parent, name, child.get(), use);
  return parent.add_entry({name, ModuleEntry::Kind::Child, Tensor(), std::move(child), use});
}

ModuleEntry* ModuleAccess::child_named(const nn::Module& parent, const std::string& name) {
  const auto found = parent.by_name_.find(name);
  return found != parent.by_name_.end() && found->second->child ? found->second : nullptr;
}

nn::Module& submodule(const nn::Module& root, const std::string& path) {
  if (path.empty()) return const_cast<nn::Module&>(root);
  const OpScope scope("get_submodule");
  return *find_child(root, path).second->child;
}

void refuse_class(const std::string& name, const nn::Module& found, const std::type_info& wanted) {
  const OpScope scope("get_submodule");
  fail<ValueError>("'", name, "' is a ", class_name(typeid(found)), ", not a ", class_name(wanted),
                   "; ask for it by its own class or a base");
}

nn::Module* child_to_overwrite(const nn::Module& root, const std::string& path,
                               const nn::Module& child) {
  const OpScope scope("replace_module");
  const ModuleEntry& entry = *find_child(root, path).second;
  nn::Module& old = *entry.child;
  const bool fits = typeid(old) == typeid(child) && !ModuleAccess::contains(child, old);
  const bool is_shared_by_name = entry.use != ChildUse::Reference && entry.child.use_count() > 1;
  return fits && !is_shared_by_name ? &old : nullptr;
}

void replace_child(nn::Module& root, const std::string& path, std::shared_ptr<nn::Module> child) {
  const OpScope scope("replace_module");
  const auto [parent, entry] = find_child(root, path);
  check_child(*parent, path, child.get(), entry->use);
  if (entry->use == ChildUse::Reference) {
    const nn::Module& old = *entry->child;
    fail<ValueError>("register_module gave out a reference to '", path, "', through which the old ",
                     "module would go on running. Add that child by add_module and call it by ",
                     "get_submodule; or pass a ", class_name(typeid(old)), " by value, which must ",
                     "have a noexcept move constructor and must not hold the old one");
  }
  entry->child = std::move(child);
}

}  // namespace tapegrad::detail

namespace tapegrad::nn {
namespace {

using NamedModules = std::vector<std::pair<std::string, std::shared_ptr<Module>>>;

void list_descendants(const Module& module, const std::string& prefix,
                      std::unordered_set<const Module*>& seen, NamedModules& found) {
  for (const auto& [name, child] : module.named_children()) {
    if (!seen.insert(child.get()).second) continue;
    found.emplace_back(prefix + name, child);
    list_descendants(*child, prefix + name + ".", seen, found);
  }
}

}  // namespace

void Module::add_child(const std::string& name, std::shared_ptr<Module> child) {
  detail::ModuleAccess::add_child(*this, name, std::move(child), detail::ChildUse::Reference);
}

void Module::add_child_by_name(const std::string& name, std::shared_ptr<Module> child) {
  detail::ModuleAccess::add_child(*this, name, std::move(child), detail::ChildUse::Name);
}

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

}  // namespace tapegrad::nn
