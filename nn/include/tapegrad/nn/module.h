#pragma once

#include <tapegrad/io.h>
#include <tapegrad/tensor.h>

#include <bit>
#include <concepts>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace tapegrad::detail {

struct ModuleAccess;
struct ModuleEntry;

}  // namespace tapegrad::detail

namespace tapegrad::nn {

/// Tensors under dotted names such as "block.0.weight", in the order of registration.
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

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

  /// The parameters of this module and of all below it. A tied one is listed once.
  std::vector<Tensor> parameters() const;
  NamedTensors named_parameters() const;
  NamedTensors named_buffers() const;

  /// The modules registered directly in this one.
  std::vector<std::pair<std::string, std::shared_ptr<Module>>> named_children() const;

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

  /// Every parameter and buffer, detached, under each of its names. The memory is shared.
  TensorMap state_dict() const;

  /// Copies `state` in, converting dtypes. If any entry is missing, extra or misshapen, or tied
  /// tensors get different values, throws a ValueError that names them, and changes nothing.
  void load_state_dict(const TensorMap& state, CallSite site = CallSite::here());

 private:
  friend struct detail::ModuleAccess;

  void add_child(const std::string& name, std::shared_ptr<Module> child);
  detail::ModuleEntry& add_entry(detail::ModuleEntry entry);

  std::vector<std::unique_ptr<detail::ModuleEntry>> entries_;
  std::set<std::string> names_;
  bool training_ = true;
};

/// A module from one tensor to one tensor, which is what `Sequential` chains.
class Layer : public Module {
 public:
  virtual Tensor forward(const Tensor& x) = 0;
  Tensor operator()(const Tensor& x) { return forward(x); }
};

/// Applies layers in turn. They are named "0", "1" and so on.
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
    layers_.reserve(std::bit_ceil(layers_.size() + 1));
    auto& added = register_module(std::to_string(layers_.size()), std::move(layer));
    layers_.push_back(&added);
    return added;
  }

  int64_t size() const noexcept { return static_cast<int64_t>(layers_.size()); }

  /// A negative position counts from the end.
  Layer& operator[](int64_t position) const;

  Tensor forward(const Tensor& x) override;

 private:
  std::vector<Layer*> layers_;
};

}  // namespace tapegrad::nn
