#pragma once

#include <tapegrad/nn/module.h>

#include <concepts>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

// The containers hold children for a forward pass of your own. Each takes a module, or a
// `std::shared_ptr` to one, and returns a reference that lasts until that child is replaced.
namespace tapegrad::nn {

/// Modules named "0", "1" and so on. A negative position counts from the end.
///
///     for (Block& block : blocks.as<Block>()) x = block.forward(x, mask);
class ModuleList : public Module {
 public:
  ModuleList() = default;
  template <std::derived_from<Module>... Modules>
  explicit ModuleList(Modules... modules) {
    (append(std::move(modules)), ...);
  }

  template <class Child>
  auto& append(Child child) {
    const auto added = detail::shared_module(std::move(child));
    add_module(std::to_string(items_.size()), added);
    return *added;
  }

  int64_t size() const noexcept { return static_cast<int64_t>(items_.size()); }

  Module& operator[](int64_t position) const;

  /// The module at `position`, which must be a `Wanted`.
  template <std::derived_from<Module> Wanted = Layer>
  Wanted& at(int64_t position) const {
    return detail::module_cast<Wanted>(std::to_string(position), (*this)[position]);
  }

  /// All of them, for a loop.
  template <std::derived_from<Module> Wanted = Layer>
  std::vector<std::reference_wrapper<Wanted>> as() const {
    std::vector<std::reference_wrapper<Wanted>> all;
    all.reserve(items_.size());
    for (int64_t position = 0; position < size(); ++position) all.push_back(at<Wanted>(position));
    return all;
  }

 private:
  void add_child_by_name(const std::string& name, std::shared_ptr<Module> child) override;

  std::vector<const detail::ModuleEntry*> items_;
};

/// Modules by name, in the order of insertion.
class ModuleDict : public Module {
 public:
  template <class Child>
  auto& insert(const std::string& name, Child child) {
    const auto added = detail::shared_module(std::move(child));
    add_module(name, added);
    return *added;
  }

  int64_t size() const;
  bool contains(const std::string& name) const;
  std::vector<std::string> keys() const;

  Module& operator[](const std::string& name) const { return at<Module>(name); }

  /// The module of this name, which must be a `Wanted`.
  template <std::derived_from<Module> Wanted = Layer>
  Wanted& at(const std::string& name) const {
    return get_submodule<Wanted>(name);
  }
};

/// Returns its input.
class Identity : public Layer {
 public:
  Tensor forward(const Tensor& x) override { return x; }
};

/// A function as a layer. Tensors that it captures are not registered.
class Lambda : public Layer {
 public:
  explicit Lambda(std::function<Tensor(const Tensor&)> function);
  Tensor forward(const Tensor& x) override { return function_(x); }

 private:
  std::function<Tensor(const Tensor&)> function_;
};

}  // namespace tapegrad::nn
