#pragma once

#include <tapegrad/tensor.h>

#include <any>
#include <cstddef>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace tapegrad {

class CustomContext;

namespace detail {

struct CustomDefinition;
struct CustomContextAccess;

/// Whether the running rule is recorded so that it can be differentiated by the op's inputs.
bool is_for_higher_derivative(const CustomContext& context);

/// Takes whatever a `const std::vector<Tensor>&` does, and notes the caller's line. A second,
/// defaulted parameter would not do: `std::function f = op` and `std::bind` drop the default.
class CustomInputs {
 public:
  using List = std::vector<Tensor>;

  CustomInputs(const List& list, CallSite site = CallSite::here()) : given_(&list), site_(site) {}
  CustomInputs(std::initializer_list<Tensor> list = {}, CallSite site = CallSite::here())
      : made_(list), site_(site) {}
  template <class Source, std::enable_if_t<std::is_convertible_v<Source, List> &&
                                               !std::is_base_of_v<List, std::decay_t<Source>>,
                                           int> = 0>
  CustomInputs(Source&& source, CallSite site = CallSite::here())
      : made_(static_cast<const List&>(std::forward<Source>(source))), site_(site) {}
  template <class A, class B, class = decltype(List(std::declval<A>(), std::declval<B>()))>
  CustomInputs(const A& first, const B& second, CallSite site = CallSite::here())
      : made_(first, second), site_(site) {}

  const List& tensors() const { return given_ != nullptr ? *given_ : made_; }
  CallSite site() const { return site_; }

 private:
  const List* given_ = nullptr;
  List made_;
  CallSite site_;
};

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

  /// Takes a list of tensors.
  std::vector<Tensor> operator()(const detail::CustomInputs& call) const;

 private:
  std::shared_ptr<const detail::CustomDefinition> definition_;
};

}  // namespace tapegrad
