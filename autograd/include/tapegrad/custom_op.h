#pragma once

#include <tapegrad/tensor.h>

#include <any>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace tapegrad {
namespace detail {

struct CustomDefinition;
struct CustomContextAccess;

}  // namespace detail

/// Carries what one call's backward needs from its forward.
class CustomContext {
 public:
  /// In forward: keeps tensors for backward, checked against writes like any op's. Higher
  /// derivatives flow through the inputs and outputs among them, not through other values.
  void save_for_backward(std::vector<Tensor> tensors) { saved_ = std::move(tensors); }

  /// In backward: what was saved, in the same order.
  const std::vector<Tensor>& saved_tensors() const { return saved_; }

  /// Whether the gradient of this input is wanted.
  bool needs_grad(size_t input) const { return input < needs_grad_.size() && needs_grad_[input]; }

  /// Anything else to hand on, such as a shape. Tensors belong in `save_for_backward`.
  std::any& state() { return state_; }

 private:
  friend struct detail::CustomContextAccess;

  std::vector<Tensor> saved_;
  std::vector<bool> needs_grad_;
  std::any state_;
};

struct CustomOpOptions {
  /// The backward is not written with tapegrad's ops. It runs unrecorded, and a second derivative
  /// through it is an AutogradError.
  bool once_differentiable = false;
};

/// An op with its own backward, and any number of inputs and outputs.
class CustomOp {
 public:
  using Function = std::function<std::vector<Tensor>(CustomContext&, const std::vector<Tensor>&)>;

  /// `forward` maps inputs to outputs, unrecorded, and must not write to an input. `backward` maps
  /// the outputs' gradients to the inputs', where an undefined tensor means zeros.
  CustomOp(const std::string& name, Function forward, Function backward,
           const CustomOpOptions& options = {});

  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs) const;

 private:
  std::shared_ptr<const detail::CustomDefinition> definition_;
};

}  // namespace tapegrad
