#pragma once

#include <tapegrad/nn/module.h>

#include <memory>
#include <string>
#include <vector>

namespace tapegrad::detail {

struct ModuleEntry {
  enum class Kind { Parameter, Buffer, Child };

  std::string name;
  Kind kind;
  Tensor tensor = {};
  std::shared_ptr<nn::Module> child = nullptr;
};

/// Where a module tree keeps one defined parameter or buffer.
struct TensorSlot {
  std::string name;
  bool is_parameter;
  Tensor* tensor;
};

struct ModuleAccess {
  /// Every slot, in PyTorch's order: a module's own before those of its children.
  static std::vector<TensorSlot> slots(const nn::Module& module);

  /// The first slot of each tensor.
  static std::vector<TensorSlot> distinct_slots(const nn::Module& module);

  static auto& entries(nn::Module& module) { return module.entries_; }
  static void collect(const nn::Module& module, const std::string& prefix,
                      std::vector<TensorSlot>& found);
  static bool contains(const nn::Module& tree, const nn::Module& module);
};

}  // namespace tapegrad::detail
