#pragma once

#include <tapegrad/nn/module.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace tapegrad::detail {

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

struct ModuleAccess {
  /// Every slot, in PyTorch's order: a module's own before those of its children.
  static std::vector<TensorSlot> slots(const nn::Module& module);

  /// The first slot of each tensor.
  static std::vector<TensorSlot> distinct_slots(const nn::Module& module);

  /// The entry of the child at a dotted path, and the module that has it. Throws ValueError.
  static std::pair<const nn::Module*, ModuleEntry*> find_child(const nn::Module& root,
                                                               const std::string& path);

  static auto& entries(nn::Module& module) { return module.entries_; }
  static void collect(const nn::Module& module, const std::string& prefix,
                      std::vector<TensorSlot>& found);
  static bool contains(const nn::Module& tree, const nn::Module& module);
  /// Throws ValueError if `child` is null, or would close a cycle under `parent`.
  static void check_child(const nn::Module& parent, const std::string& name,
                          const nn::Module* child);
};

}  // namespace tapegrad::detail
