#pragma once

#include <tapegrad/io.h>
#include <tapegrad/tensor.h>

#include <concepts>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

namespace tapegrad::nn {

class Layer;
class Module;

}  // namespace tapegrad::nn

// These are not members, which would hide users' own names inside their modules.
namespace tapegrad::detail {

struct ModuleAccess;
struct ModuleEntry;

template <class Child>
std::shared_ptr<Child> shared_module(Child child) {
  return std::make_shared<Child>(std::move(child));
}
template <class Child>
std::shared_ptr<Child> shared_module(std::shared_ptr<Child> child) {
  return child;
}

[[noreturn]] void refuse_class(const std::string& name, const nn::Module& found,
                               const std::type_info& wanted);

template <class Wanted>
Wanted& module_cast(const std::string& name, nn::Module& found) {
  auto* wanted = dynamic_cast<Wanted*>(&found);
  if (wanted == nullptr) refuse_class(name, found, typeid(Wanted));
  return *wanted;
}

nn::Module& submodule(const nn::Module& root, const std::string& path);
/// The child at `path` if `child` can take its place in memory, so that references hold; or null.
nn::Module* child_to_overwrite(const nn::Module& root, const std::string& path,
                               const nn::Module& child);
void replace_child(nn::Module& root, const std::string& path, std::shared_ptr<nn::Module> child);

}  // namespace tapegrad::detail

namespace tapegrad::nn {

/// Tensors under dotted names such as "block.0.weight", in the order of registration.
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

struct BufferOptions {
  /// False leaves it out of the state dict and of checkpoints, as suits a mask or a cache.
  bool persistent = true;
};

struct LoadOptions {
  /// Whether a missing or an unexpected name is an error.
  bool strict = true;
  /// Removed from each of the state's names that starts with it.
  std::string prefix = {};
};

struct LoadResult {
  /// The module's tensors that got no values.
  std::vector<std::string> missing = {};
  /// The state's names, less the prefix, that were not used.
  std::vector<std::string> unexpected = {};
};

/// A tree of named parameters, buffers and child modules. It owns what is registered, and hands
/// back references that stay valid when it is moved. It cannot be copied.
///
///     struct Net : nn::Module {
///       nn::Linear& hidden = register_module("hidden", nn::Linear(4, 8));
///       Tensor& scale = register_parameter("scale", ones({8}));
///
///       Tensor forward(const Tensor& x) { return relu(hidden(x)) * scale; }
///     };
class Module {
 public:
  Module();
  Module(Module&& other) noexcept;
  Module& operator=(Module&&) = delete;
  virtual ~Module();

  /// Makes the leaf `value` require grad and adds it. An undefined one is left out of all lists.
  /// Assigning another parameter to the result ties the two.
  Tensor& register_parameter(const std::string& name, const Tensor& value);

  /// Adds state that is saved but not trained.
  Tensor& register_buffer(const std::string& name, const Tensor& value);
  Tensor& register_buffer(const std::string& name, const Tensor& value,
                          const BufferOptions& options);

  /// Takes ownership of `child`.
  template <std::derived_from<Module> Child>
  Child& register_module(const std::string& name, Child child) {
    return register_module(name, std::make_shared<Child>(std::move(child)));
  }

  /// Shares `child` with its other owners.
  template <std::derived_from<Module> Child>
  Child& register_module(const std::string& name, const std::shared_ptr<Child>& child) {
    add_child(name, child);
    return *child;
  }

  /// Adds a module, or a `std::shared_ptr` to one, that `get_submodule` finds at each use. Since
  /// no reference to it is kept, a module of any class may replace it.
  template <class Child>
  void add_module(const std::string& name, Child child) {
    add_child_by_name(name, detail::shared_module(std::move(child)));
  }

  /// The module at a dotted path such as "blocks.0.mlp", which must be a `Wanted`.
  template <std::derived_from<Module> Wanted = Layer>
  Wanted& get_submodule(const std::string& path) const {
    return detail::module_cast<Wanted>(path, detail::submodule(*this, path));
  }

  /// Puts `child` at a dotted path. In a container, or after `add_module`, the old child is let go.
  /// After `register_module` it must be of the same class, and is overwritten, so that the
  /// references to it lead to the new one.
  template <std::derived_from<Module> Child>
  Child& replace_module(const std::string& path, Child child) {
    if constexpr (std::is_nothrow_move_constructible_v<Child>) {
      if (auto* old = dynamic_cast<Child*>(detail::child_to_overwrite(*this, path, child))) {
        std::destroy_at(old);
        return *std::construct_at(old, std::move(child));
      }
    }
    return replace_module(path, detail::shared_module(std::move(child)));
  }
  template <std::derived_from<Module> Child>
  Child& replace_module(const std::string& path, const std::shared_ptr<Child>& child) {
    detail::replace_child(*this, path, child);
    return *child;
  }

  /// The parameters of this module and of all below it. A tied one is listed once.
  std::vector<Tensor> parameters() const;
  NamedTensors named_parameters() const;
  NamedTensors named_buffers() const;

  /// The modules registered directly in this one.
  std::vector<std::pair<std::string, std::shared_ptr<Module>>> named_children() const;

  /// This module, whose name is empty and whose pointer does not own it, and all below it. A shared
  /// one is listed once.
  std::vector<std::pair<std::string, std::shared_ptr<Module>>> named_modules() const;

  /// Sets the mode of this module and of all below it. Modules start in training mode.
  void train(bool on = true);
  void eval() { train(false); }
  bool is_training() const noexcept { return training_; }

  /// Drops the gradient of every parameter.
  void zero_grad() const;

  /// Freezes or unfreezes every parameter.
  void requires_grad_(bool on = true) const;

  /// Converts the floating and complex parameters and buffers, and drops their gradients and hooks.
  /// Handles to them see the new values; views and `detach()`es keep the old.
  void to(DType dtype);

  /// Every parameter and persistent buffer, detached, under each of its names. The memory is
  /// shared.
  TensorMap state_dict() const;

  /// Copies `state` in, converting dtypes. If any entry is missing, extra or misshapen, or tied
  /// tensors get different values, throws a ValueError that names them, and changes nothing. A tied
  /// tensor needs only one of its names.
  LoadResult load_state_dict(const TensorMap& state, const LoadOptions& options,
                             CallSite site = CallSite::here());
  // A template, so that `{}` as the second argument means the options.
  template <class = void>
  void load_state_dict(const TensorMap& state, CallSite site = CallSite::here()) {
    load_state_dict(state, LoadOptions(), site);
  }

  /// The same from a SafetensorsReader or an NpzReader, without holding the file's tensors. A read
  /// that fails after the checks leaves the module partly loaded, and its error says so.
  LoadResult load_state_dict(const detail::TensorReader& reader, const LoadOptions& options = {},
                             CallSite site = CallSite::here());

 private:
  friend struct detail::ModuleAccess;

  /// What `add_module` does. A container also gives the child a position.
  virtual void add_child_by_name(const std::string& name, std::shared_ptr<Module> child);
  void add_child(const std::string& name, std::shared_ptr<Module> child);
  detail::ModuleEntry& add_entry(detail::ModuleEntry entry);

  std::vector<std::unique_ptr<detail::ModuleEntry>> entries_;
  std::map<std::string, detail::ModuleEntry*> by_name_;
  bool training_ = true;
};

/// A module from one tensor to one tensor, which is what `Sequential` chains.
class Layer : public Module {
 public:
  virtual Tensor forward(const Tensor& x) = 0;
  Tensor operator()(const Tensor& x) { return forward(x); }
};

/// Applies layers in turn. They are named "0", "1" and so on, unless `add_module` names one.
class Sequential : public Layer {
 public:
  Sequential() = default;
  template <std::derived_from<Layer>... Layers>
  explicit Sequential(Layers... layers) {
    (append(std::move(layers)), ...);
  }

  /// Adds a layer, or a `std::shared_ptr` to one, at the end. Returns a reference to it.
  template <class LayerType>
  auto& append(LayerType layer) {
    const auto added = detail::shared_module(std::move(layer));
    static_assert(std::derived_from<std::remove_reference_t<decltype(*added)>, Layer>,
                  "a Sequential chains Layers; keep other modules in a ModuleList");
    add_module(std::to_string(layers_.size()), added);
    return *added;
  }

  int64_t size() const noexcept { return static_cast<int64_t>(layers_.size()); }

  /// A negative position counts from the end.
  Layer& operator[](int64_t position) const;

  Tensor forward(const Tensor& x) override;

 private:
  void add_child_by_name(const std::string& name, std::shared_ptr<Module> child) override;

  std::vector<const detail::ModuleEntry*> layers_;
};

}  // namespace tapegrad::nn
