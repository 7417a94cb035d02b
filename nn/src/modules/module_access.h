#pragma once

#include <tapegrad/nn/module.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace tapegrad::detail {

/// How a module's code reaches a child, which decides what may replace it.
enum class ChildUse { Reference, Name, LayerByName };

struct ModuleEntry {
  enum class Kind { Parameter, Buffer, UnsavedBuffer, Child };

  std::string name;
  Kind kind;
  Tensor tensor = {};
  std::shared_ptr<nn::Module> child = nullptr;
  ChildUse use = ChildUse::Reference;
};

/// Where a module tree keeps one defined parameter or buffer.
struct TensorSlot {
  std::string name;
  bool is_parameter;
  bool is_saved;
  Tensor* tensor;
};

/// Throws ValueError unless the name is well formed and not taken.
void check_new_name(const std::map<std::string, ModuleEntry*>& taken, const std::string& name);

struct ModuleAccess {
  /// Every slot, in PyTorch's order: a module's own before those of its children.
  static std::vector<TensorSlot> slots(const nn::Module& module);

  /// The first slot of each tensor.
  static std::vector<TensorSlot> distinct_slots(const nn::Module& module);

  static auto& entries(nn::Module& module) { return module.entries_; }
  static void collect(const nn::Module& module, const std::string& prefix,
                      std::vector<TensorSlot>& found);
  static bool contains(const nn::Module& tree, const nn::Module& module);
  static const ModuleEntry& add_child(nn::Module& parent, const std::string& name,
                                      std::shared_ptr<nn::Module> child, ChildUse use);
  /// Null if `parent` has no child of this name.
  static ModuleEntry* child_named(const nn::Module& parent, const std::string& name);
};

}  // namespace tapegrad::detail
