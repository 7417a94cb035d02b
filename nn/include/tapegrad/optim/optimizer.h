#pragma once

#include <tapegrad/autograd.h>
#include <tapegrad/detail/misuse.h>
#include <tapegrad/io.h>
#include <tapegrad/tensor.h>

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace tapegrad {
namespace detail {

class CustomOptimizerBase;
struct OptimizerAccess;
struct ParameterState;
class StateMatch;
class Updates;

}  // namespace detail

namespace optim {

/// What the optimizers share. Parameters come in groups, numbered from 0, each with its own
/// options. To write an optimizer, derive from `CustomOptimizer`.
class Optimizer {
 public:
  Optimizer(Optimizer&& other) noexcept;
  Optimizer& operator=(Optimizer&& other) noexcept;
  virtual ~Optimizer();

  /// Drops every parameter's gradient.
  void zero_grad() const;

  /// Updates each parameter that has a gradient. If it throws, nothing has changed, unless the
  /// `update` of a `CustomOptimizer` had begun.
  void step(CallSite site = CallSite::here());

  /// The parameters of all groups, in order.
  std::vector<Tensor> parameters() const;
  int64_t num_groups() const noexcept { return static_cast<int64_t>(rates_.size()); }

  /// A group's learning rate, before the factor.
  [[nodiscard("this only reads: write set_lr(lr)")]] double lr(int64_t group = 0) const;
  /// Sets the learning rate of every group, or of one.
  void set_lr(double lr);
  void set_lr(double lr, int64_t group);
  TAPEGRAD_MISLEADS("the rate comes first: write set_lr(lr, group)")
  void set_lr(double lr, detail::FlagOrFloat auto group) {
    set_lr(lr, static_cast<int64_t>(group));
  }

  /// Multiplies every group's learning rate: this is where a schedule goes. It starts at 1.
  double lr_factor() const noexcept { return lr_factor_; }
  void set_lr_factor(double factor);

  /// The learning rates and each parameter's step count, moments and master copy, whose memory is
  /// shared.
  TensorMap state_dict() const;

  /// Copies `state` in. If any entry is missing, extra or misshapen, throws a ValueError that names
  /// them all, and changes nothing. Master copies may be missing: they then start as the
  /// parameters.
  void load_state_dict(const TensorMap& state);

 protected:
  explicit Optimizer(std::string_view name);

  /// `moments` names the state that each of these parameters keeps.
  void add_group(const std::vector<Tensor>& parameters, double lr,
                 const std::vector<const char*>& moments, bool master_weights = false);

  /// Counts a step for each parameter that has a gradient.
  void count_step();

  /// Throws ValueError inside users' code that the optimizer is running.
  void check_not_in_callback() const;

 private:
  friend class detail::CustomOptimizerBase;
  friend struct detail::OptimizerAccess;

  /// Plans every update, and then applies them all.
  virtual void run_step(CallSite site);
  /// Adds one parameter's update to those of this step.
  virtual void plan(detail::ParameterState& /*state*/, double /*lr*/,
                    detail::Updates& /*updates*/) const {}
  double rate_of(const detail::ParameterState& state) const;

  /// What a custom optimizer keeps for a parameter, as it is before the first step.
  virtual TensorMap declared_state(const detail::ParameterState& /*state*/) const { return {}; }

  /// Adds the state that belongs to no single parameter.
  virtual void add_joint_state(TensorMap& /*state*/) const {}
  /// Takes that state and checks the whole match. If it returns, the load cannot fail.
  virtual void finish_load(detail::StateMatch& match);

  const char* name_;
  const char* step_name_;
  /// What checkpoints record.
  std::string kind_;
  std::vector<detail::ParameterState> states_;
  /// The identities of the parameters, so that adding a group costs only that group.
  std::set<const void*> listed_;
  std::vector<double> rates_;
  double lr_factor_ = 1;
  mutable bool in_callback_ = false;
};

}  // namespace optim
}  // namespace tapegrad
