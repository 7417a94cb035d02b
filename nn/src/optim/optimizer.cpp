#include <tapegrad/creation.h>
#include <tapegrad/detail/flat_module.h>
#include <tapegrad/optim/optimizer.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <iterator>
#include <set>

#include "nn/src/checks.h"
#include "nn/src/modules/state_load.h"
#include "nn/src/optim/parameter_state.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad::detail {

DType ParameterState::updated_dtype() const {
  return master_weights ? compute_dtype(parameter.dtype()) : parameter.dtype();
}

bool ParameterState::prepare_master() {
  if (!needs_master()) {
    master = Tensor();
  } else if (!master.defined()) {
    master = kernels::copy_of(parameter, DType::Float32);
  }
  return master.defined();
}

Update ParameterState::prepare_update(const kernels::UpdateRule& rule, bool allows_row_grad,
                                      double initial_moment) {
  const DType dtype = compute_dtype(parameter.dtype());
  for (size_t i = 0; i < moment_names.size(); ++i) {
    Tensor& moment = moments[i];
    if (steps == 0) {
      const std::complex<double> start(initial_moment, is_complex(dtype) ? initial_moment : 0);
      moment = kernels::filled(parameter.shape(), start, dtype);
    } else if (moment.dtype() != dtype) {
      // `Module::to` has converted the parameter since the last step.
      moment = kernels::copy_of(moment, dtype);
    }
  }
  if (master_weights) prepare_master();
  std::optional<RowGrad> rows = allows_row_grad ? row_grad(parameter) : std::nullopt;
  if (!rows) return {rule, parameter, parameter.grad(), {}, moments, master};
  return {rule, parameter, std::move(rows->values), std::move(rows->rows), moments, master};
}

}  // namespace tapegrad::detail

namespace tapegrad::optim {
namespace {

using detail::kMasterEntry;
using detail::kStepEntry;
using detail::ParameterState;

std::string key_of(size_t position, std::string_view name) {
  return join("state.", position, ".", name);
}

size_t checked_group(int64_t group, int64_t count) {
  if (group < 0 || group >= count) {
    fail<IndexError>("group ", group, " is outside [0, ", count, ")");
  }
  return static_cast<size_t>(group);
}

std::vector<double> take_rates(StateMatch& match, const char* name, const Shape& shape) {
  const Tensor entry = match.take(name, shape, DType::Float64);
  std::vector<double> rates = entry.defined() ? entry.to_vector<double>() : std::vector<double>();
  for (const double rate : rates) {
    if (!std::isfinite(rate) || rate < 0) match.complain(name, join("holds ", rate));
  }
  return rates;
}

void take_state(StateMatch& match, size_t position, ParameterState& state) {
  const Tensor steps = match.take(key_of(position, kStepEntry), {}, DType::Int64);
  state.steps = steps.defined() ? steps.item<int64_t>() : 0;
  if (state.steps < 0 || state.steps > INT64_MAX / 2) {
    match.complain(key_of(position, kStepEntry), join("is ", state.steps));
  }
  state.moments = {};
  state.master = Tensor();
  state.custom.clear();
  for (size_t i = 0; state.steps != 0 && i < state.moment_names.size(); ++i) {
    state.moments[i] = match.take(key_of(position, state.moment_names[i]), state.parameter.shape(),
                                  compute_dtype(state.parameter.dtype()));
  }
}

void take_master(StateMatch& match, const std::string& key, ParameterState& state) {
  state.master = match.take(key, state.parameter.shape(), DType::Float32);
  if (state.needs_master()) return;
  const DType dtype = state.parameter.dtype();
  match.complain(key, join("is a master copy, which would be lost; ",
                           compute_dtype(dtype) != dtype
                               ? "turn on master_weights"
                               : join("its parameter is ", dtype, ", so convert it after loading"),
                           ", or leave the entry out"));
}

}  // namespace

Optimizer::Optimizer(std::string_view name)
    : name_(intern(name)), step_name_(intern(join(name, "::step"))), kind_(name) {}
Optimizer::Optimizer(Optimizer&& other) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&& other) noexcept = default;
Optimizer::~Optimizer() = default;

void Optimizer::add_group(const std::vector<Tensor>& added, double lr,
                          const std::vector<const char*>& moments, bool master_weights) {
  check_not_negative("lr", lr);
  if (added.empty()) fail<ValueError>("the list of parameters is empty; pass at least one");
  std::vector<ParameterState> states;
  std::set<const void*> listed;
  for (size_t i = 0; i < added.size(); ++i) {
    if (!is_differentiable(added[i].dtype())) {
      fail<DTypeError>("parameter ", i, " is ", added[i].dtype(),
                       "; it needs a floating or complex dtype");
    }
    if (!added[i].is_leaf()) {
      fail<AutogradError>("parameter ", i, " is the result of a recorded op, so it gathers no ",
                          "gradient; call requires_grad_() last, on a tensor that is not tracked");
    }
    const void* id = detail::tensor_id(added[i]);
    if (listed_.contains(id) || !listed.insert(id).second) fail_listed_twice(added[i].shape());
    states.push_back({added[i], rates_.size(), moments, master_weights});
  }
  states_.reserve(std::bit_ceil(states_.size() + states.size()));
  rates_.push_back(lr);
  std::move(states.begin(), states.end(), std::back_inserter(states_));
  listed_.merge(listed);
}

void Optimizer::zero_grad() const {
  for (const ParameterState& state : states_) state.parameter.zero_grad();
}

void Optimizer::check_not_in_callback() const {
  if (!in_callback_) return;
  const OpScope scope(name_);
  fail<ValueError>("the optimizer is running its update or initial_state; call this outside those");
}

double Optimizer::rate_of(const ParameterState& state) const {
  return rates_[state.group] * lr_factor_;
}

void Optimizer::step(CallSite site) {
  const OpScope scope(step_name_);
  check_not_in_callback();
  const NoGradGuard no_grad;
  run_step(site);
}

void Optimizer::run_step(CallSite site) {
  detail::Updates updates(states_.size(), site);
  for (ParameterState& state : states_) {
    state.stepping = state.parameter.has_grad();
    if (state.stepping) plan(state, rate_of(state), updates);
  }
  updates.apply();
  for (ParameterState& state : states_) state.steps += state.stepping ? 1 : 0;
}

void Optimizer::count_step() {
  for (ParameterState& state : states_) state.steps += state.parameter.has_grad() ? 1 : 0;
}

std::vector<Tensor> Optimizer::parameters() const {
  std::vector<Tensor> tensors;
  tensors.reserve(states_.size());
  for (const ParameterState& state : states_) tensors.push_back(state.parameter);
  return tensors;
}

double Optimizer::lr(int64_t group) const {
  const OpScope scope("lr");
  return rates_[checked_group(group, num_groups())];
}

void Optimizer::set_lr(double lr) {
  for (int64_t group = 0; group < num_groups(); ++group) set_lr(lr, group);
}

void Optimizer::set_lr(double lr, int64_t group) {
  const OpScope scope("set_lr");
  rates_[checked_group(group, num_groups())] = check_not_negative("lr", lr);
}

void Optimizer::set_lr_factor(double factor) {
  const OpScope scope("set_lr_factor");
  lr_factor_ = check_not_negative("the factor", factor);
}

TensorMap Optimizer::state_dict() const {
  TensorMap entries = {{"lr", from_vector(rates_)},
                       {"lr_factor", full({}, lr_factor_, DType::Float64)}};
  for (size_t position = 0; position < states_.size(); ++position) {
    const ParameterState& state = states_[position];
    entries.emplace(key_of(position, kStepEntry), full({}, state.steps));
    if (state.steps == 0) continue;
    for (size_t i = 0; i < state.moment_names.size(); ++i) {
      entries.emplace(key_of(position, state.moment_names[i]), state.moments[i].detach());
    }
    for (const auto& [name, x] : state.custom) entries.emplace(key_of(position, name), x.detach());
    if (!state.needs_master()) continue;
    entries.emplace(key_of(position, kMasterEntry),
                    state.master.defined() ? state.master.detach()
                                           : kernels::copy_of(state.parameter, DType::Float32));
  }
  add_joint_state(entries);
  return entries;
}

void Optimizer::finish_load(StateMatch& match) { match.check("optimizer"); }

void Optimizer::load_state_dict(const TensorMap& state) {
  const OpScope scope("load_state_dict");
  check_not_in_callback();
  StateMatch match(state);
  std::vector<double> rates = take_rates(match, "lr", {rates_.size()});
  const std::vector<double> factor = take_rates(match, "lr_factor", {});
  std::vector<ParameterState> states = states_;
  for (size_t i = 0; i < states.size(); ++i) {
    ParameterState& loaded = states[i];
    take_state(match, i, loaded);
    if (loaded.steps == 0) continue;
    const std::string master = key_of(i, kMasterEntry);
    if (state.contains(master)) take_master(match, master, loaded);
    loaded.custom = declared_state(loaded);
    loaded.custom_dtype = loaded.updated_dtype();
    for (auto& [name, x] : loaded.custom) x = match.take(key_of(i, name), x.shape(), x.dtype());
  }
  finish_load(match);
  rates_ = std::move(rates);
  lr_factor_ = factor[0];
  states_ = std::move(states);
}

}  // namespace tapegrad::optim
