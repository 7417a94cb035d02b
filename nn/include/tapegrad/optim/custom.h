#pragma once

#include <tapegrad/optim/optimizer.h>

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace tapegrad {
namespace detail {

/// The part of `CustomOptimizer` that does not depend on the type of its options.
class CustomOptimizerBase : public optim::Optimizer {
 protected:
  explicit CustomOptimizerBase(std::string_view name);

  void add_custom_group(const TensorList& parameters, double lr, bool master_weights);

 private:
  virtual TensorMap call_initial_state(const Tensor& parameter, size_t group, double lr) const = 0;
  virtual void call_update(const Tensor& parameter, TensorMap& state, size_t group, double lr,
                           int64_t step) const = 0;

  void run_step(CallSite site) final;
  TensorMap declared_state(const ParameterState& state) const final;
  void prepare(ParameterState& state) const;
  void advance(ParameterState& state, CallSite site) const;
};

}  // namespace detail

namespace optim {

/// The base of an optimizer of your own, which then has groups, rates, a state dict and
/// checkpoints. `Options` is a struct of a group's settings, with a `double lr`. A field
/// `bool master_weights`, if it has one, means what it does for `SGD`.
///
/// A step is not all or nothing, since `update` writes in place. If that throws, the parameters
/// before have taken their step, and those after have not. The one that it was at keeps what was
/// written, and its step is not counted.
template <class Options>
class CustomOptimizer : public detail::CustomOptimizerBase {
 public:
  void add_param_group(const TensorList& parameters, const Options& options) {
    bool master_weights = false;
    if constexpr (requires { options.master_weights; }) master_weights = options.master_weights;
    check_not_in_callback();
    groups_.push_back(options);
    try {
      add_custom_group(parameters, options.lr, master_weights);
    } catch (...) {
      groups_.pop_back();
      throw;
    }
  }

 protected:
  /// Checkpoints record `name`, and load only into an optimizer of that name.
  CustomOptimizer(std::string_view name, const TensorList& parameters, const Options& options)
      : CustomOptimizerBase(name) {
    add_param_group(parameters, options);
  }

  /// The tensors to keep for a parameter, of any shapes and dtypes, as they are before its first
  /// step. A load calls this too, to learn what to expect.
  virtual TensorMap initial_state(const Tensor& /*parameter*/, const Options& /*options*/) const {
    return {};
  }

  /// Writes the new values of a parameter that has a gradient, with recording off. Entries of
  /// `state` may be written or replaced. `options.lr` is the current rate times the factor, and
  /// `step` counts this parameter's steps from 1. With master weights, `parameter` is the Float32
  /// copy, and has a Float32 gradient.
  virtual void update(const Tensor& parameter, TensorMap& state, const Options& options,
                      int64_t step) const = 0;

 private:
  Options options_at_rate(size_t group, double lr) const {
    Options options = groups_[group];
    options.lr = static_cast<decltype(options.lr)>(lr);
    return options;
  }

  TensorMap call_initial_state(const Tensor& parameter, size_t group, double lr) const final {
    return initial_state(parameter, options_at_rate(group, lr));
  }

  void call_update(const Tensor& parameter, TensorMap& state, size_t group, double lr,
                   int64_t step) const final {
    update(parameter, state, options_at_rate(group, lr), step);
  }

  std::vector<Options> groups_;
};

}  // namespace optim
}  // namespace tapegrad
