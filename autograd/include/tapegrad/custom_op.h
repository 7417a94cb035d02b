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

class CustomContext;

namespace detail {

struct CustomDefinition;
struct CustomContextAccess;

/// Whether the running rule is recorded so that it can be differentiated by the op's inputs.
bool is_for_higher_derivative(const CustomContext& context);

}  // namespace detail

/// Carries what one call's backward needs from its forward.
class CustomContext {
 public:
  /// In forward: keeps tensors for backward, checked against writes like any op's. Higher
  /// derivatives flow through the inputs and outputs among them, not through other values.
  void save_for_backward(std::vector<Tensor> tensors) { saved_ = std::move(tensors); }

  /// In backward and jvp: what was saved, in the same order.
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
  bool for_higher_derivative_ = false;
};

/// One of a custom op's rules: it maps a list of tensors to another.
using CustomFunction =
    std::function<std::vector<Tensor>(CustomContext&, const std::vector<Tensor>&)>;

struct CustomOpOptions {
  /// Forward mode: maps a tangent for each input to one for each output, where an undefined tensor
  /// means zeros. Without it, the rule is derived from the backward if that is all recorded.
  CustomFunction jvp = nullptr;
  /// The rules are not written with tapegrad's ops. They run unrecorded, and a second derivative
  /// through them is an AutogradError.
  bool once_differentiable = false;
};

/// An op with its own backward, and any number of inputs and outputs.
class CustomOp {
 public:
  using Function = CustomFunction;

  /// `forward` maps inputs to outputs, unrecorded, and must not write to an input. `backward` maps
  /// the outputs' gradients to the inputs', where an undefined tensor means zeros.
  CustomOp(const std::string& name, Function forward, Function backward,
           const CustomOpOptions& options = {}, CallSite site = CallSite::here());

  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs,
                                 CallSite site = CallSite::here()) const;

 private:
  std::shared_ptr<const detail::CustomDefinition> definition_;
};

}  // namespace tapegrad
