#include <tapegrad/maths.h>
#include <tapegrad/optim/custom.h>

#include <cmath>

#include "nn/src/modules/state_load.h"
#include "nn/src/optim/parameter_state.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad::detail {
namespace {

/// The master copy, with what others wrote to the parameter and with the parameter's gradient.
Tensor master_to_update(const ParameterState& state, CallSite site) {
  const Tensor& parameter = state.parameter;
  // Any rule brings the copy up to date, and this one does nothing else.
  Updates refresh(1, site);
  refresh.add({.rule = kernels::ClipRule{.factor = 1, .limit = HUGE_VAL},
               .target = parameter,
               .master = state.master});
  refresh.apply();
  Tensor master = state.master.detach().requires_grad_();
  if (const std::optional<RowGrad> rows = row_grad(parameter)) {
    set_row_grad(master, {rows->rows, rows->values.to(DType::Float32)});
  } else {
    master.set_grad(parameter.grad().to(DType::Float32));
  }
  return master;
}

/// The state to keep after `update` turned `before` into `after`. A replaced entry is copied, since
/// it may be the gradient, and keeps its dtype, since a load would give it that.
TensorMap settled_state(const TensorMap& before, TensorMap after) {
  TensorMap settled;
  StateMatch match(after);
  for (const auto& [name, kept] : before) {
    const auto found = after.find(name);
    if (found != after.end() && found->second.defined() && is_same_tensor(found->second, kept)) {
      settled.insert(after.extract(found));
    } else {
      settled.emplace(name, match.take(name, kept.shape(), kept.dtype()));
    }
  }
  match.check("one that initial_state gave");
  return settled;
}

}  // namespace

CustomOptimizerBase::CustomOptimizerBase(std::string_view name) : Optimizer(name) {
  const OpScope scope("CustomOptimizer");
  if (name.empty()) fail<ValueError>("the name is empty; pass one for checkpoints to record");
  kind_ = join(kCustomKindPrefix, name);
}

void CustomOptimizerBase::add_custom_group(const TensorList& parameters, double lr,
                                           bool master_weights) {
  const OpScope scope(name_, parameters.tensors());
  add_group(parameters.tensors(), lr, {}, master_weights);
}

TensorMap CustomOptimizerBase::declared_state(const ParameterState& state) const {
  const NoGradGuard no_grad;
  // Without a gradient, which it would lack in a load.
  const Tensor parameter = state.parameter.detach().to(state.updated_dtype());
  TensorMap declared;
  {
    const ScopedValue in_callback(in_callback_, true);
    const CallbackScope callback;
    declared = call_initial_state(parameter, state.group, rate_of(state));
  }
  for (const auto& [name, x] : declared) {
    if (name == kStepEntry || name == kMasterEntry) {
      fail<ValueError>("initial_state gave '", name,
                       "', which the optimizer keeps itself; choose another name");
    }
    if (!x.defined()) fail<ValueError>("initial_state gave no tensor for '", name, "'");
  }
  return declared;
}

void CustomOptimizerBase::prepare(ParameterState& state) const {
  check_writable(state.parameter);
  state.prepare_master();
  if (state.steps != 0 && state.custom_dtype == state.updated_dtype()) return;
  // After the first step, this follows a `Module::to`.
  TensorMap entries = declared_state(state);
  for (auto& [name, x] : entries) {
    const auto kept = state.custom.find(name);
    const bool goes_on = state.steps != 0 && kept != state.custom.end();
    x = kernels::copy_of(goes_on ? kept->second : x, x.dtype());
  }
  state.custom = std::move(entries);
  state.custom_dtype = state.updated_dtype();
}

void CustomOptimizerBase::advance(ParameterState& state, CallSite site) const {
  const bool has_master = state.prepare_master();
  const Tensor parameter = has_master ? master_to_update(state, site) : state.parameter;
  TensorMap entries = state.custom;
  {
    const ScopedValue in_callback(in_callback_, true);
    const CallbackScope callback;
    call_update(parameter, entries, state.group, rate_of(state), state.steps + 1);
  }
  entries = settled_state(state.custom, std::move(entries));
  if (has_master) copy_(state.parameter, state.master, site);
  state.custom = std::move(entries);
  ++state.steps;
}

void CustomOptimizerBase::run_step(CallSite site) {
  for (ParameterState& state : states_) {
    state.stepping = state.parameter.has_grad();
    if (state.stepping) prepare(state);
  }
  for (ParameterState& state : states_) {
    if (state.stepping) advance(state, site);
  }
}

}  // namespace tapegrad::detail
