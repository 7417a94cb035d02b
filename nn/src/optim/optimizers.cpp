#include <tapegrad/optim/optimizers.h>

#include <bit>
#include <cmath>
#include <limits>

#include "nn/src/checks.h"
#include "nn/src/optim/parameter_state.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad::optim {
namespace {

using detail::ParameterState;
using detail::Updates;

/// Checks AdamOptions or AdamWOptions, and returns the names of the moments.
template <class Options>
std::vector<const char*> checked_adam_moments(const Options& options) {
  for (const double beta : options.betas) {
    if (std::isnan(beta) || beta < 0 || beta >= 1) {
      fail<ValueError>("betas holds ", beta, "; it needs numbers in [0, 1)");
    }
  }
  check_not_negative("eps", options.eps);
  check_not_negative("weight_decay", options.weight_decay);
  return {"exp_avg", "exp_avg_sq"};
}

template <class Options>
void plan_adam(ParameterState& state, double lr, const Options& options, Updates& updates) {
  constexpr bool kDecoupled = std::is_same_v<Options, AdamWOptions>;
  const auto step = static_cast<double>(state.steps + 1);
  const auto [beta1, beta2] = options.betas;
  const kernels::AdamRule rule = {.step_size = lr / (1 - std::pow(beta1, step)),
                                  .deviation_scale = 1 / std::sqrt(1 - std::pow(beta2, step)),
                                  .beta1 = beta1,
                                  .beta2 = beta2,
                                  .eps = options.eps,
                                  .weight_decay = kDecoupled ? 0 : options.weight_decay,
                                  .decay_factor = kDecoupled ? 1 - lr * options.weight_decay : 1};
  detail::Update update = state.prepare_update(rule, options.lazy);
  update.skips_zero_rows = options.lazy;
  updates.add(std::move(update));
}

}  // namespace

SGD::SGD(const TensorList& parameters, const SGDOptions& options) : Optimizer("SGD") {
  add_param_group(parameters, options);
}

void SGD::add_param_group(const TensorList& parameters, const SGDOptions& options) {
  const OpScope scope("SGD", parameters.tensors());
  check_not_negative("momentum", options.momentum);
  check_probability("dampening", options.dampening);
  check_not_negative("weight_decay", options.weight_decay);
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail<ValueError>("momentum is ", options.momentum, " and dampening ", options.dampening,
                     "; nesterov needs some momentum and no dampening");
  }
  std::vector<const char*> moments;
  if (options.momentum != 0) moments.push_back("momentum_buffer");
  groups_.reserve(std::bit_ceil(groups_.size() + 1));
  add_group(parameters.tensors(), options.lr, moments, options.master_weights);
  groups_.push_back(options);
}

void SGD::plan(ParameterState& state, double lr, Updates& updates) const {
  const SGDOptions& options = groups_[state.group];
  const kernels::SgdRule rule = {.lr = lr,
                                 .weight_decay = options.weight_decay,
                                 .momentum = options.momentum,
                                 .gradient_share = state.steps == 0 ? 1 : 1 - options.dampening,
                                 .nesterov = options.nesterov};
  updates.add(state.prepare_update(rule, options.momentum == 0 && options.weight_decay == 0));
}

Adam::Adam(const TensorList& parameters, const AdamOptions& options) : Optimizer("Adam") {
  add_param_group(parameters, options);
}

void Adam::add_param_group(const TensorList& parameters, const AdamOptions& options) {
  const OpScope scope("Adam", parameters.tensors());
  groups_.reserve(std::bit_ceil(groups_.size() + 1));
  add_group(parameters.tensors(), options.lr, checked_adam_moments(options),
            options.master_weights);
  groups_.push_back(options);
}

void Adam::plan(ParameterState& state, double lr, Updates& updates) const {
  plan_adam(state, lr, groups_[state.group], updates);
}

AdamW::AdamW(const TensorList& parameters, const AdamWOptions& options) : Optimizer("AdamW") {
  add_param_group(parameters, options);
}

void AdamW::add_param_group(const TensorList& parameters, const AdamWOptions& options) {
  const OpScope scope("AdamW", parameters.tensors());
  groups_.reserve(std::bit_ceil(groups_.size() + 1));
  add_group(parameters.tensors(), options.lr, checked_adam_moments(options),
            options.master_weights);
  groups_.push_back(options);
}

void AdamW::plan(ParameterState& state, double lr, Updates& updates) const {
  plan_adam(state, lr, groups_[state.group], updates);
}

Adagrad::Adagrad(const TensorList& parameters, const AdagradOptions& options)
    : Optimizer("Adagrad") {
  add_param_group(parameters, options);
}

void Adagrad::add_param_group(const TensorList& parameters, const AdagradOptions& options) {
  const OpScope scope("Adagrad", parameters.tensors());
  check_not_negative("lr_decay", options.lr_decay);
  check_not_negative("weight_decay", options.weight_decay);
  check_not_negative("initial_accumulator_value", options.initial_accumulator_value);
  check_not_negative("eps", options.eps);
  groups_.reserve(std::bit_ceil(groups_.size() + 1));
  add_group(parameters.tensors(), options.lr, {"sum"}, options.master_weights);
  groups_.push_back(options);
}

void Adagrad::plan(ParameterState& state, double lr, Updates& updates) const {
  const AdagradOptions& options = groups_[state.group];
  const kernels::AdagradRule rule = {
      .lr = lr / (1 + static_cast<double>(state.steps) * options.lr_decay),
      .weight_decay = options.weight_decay,
      .eps = options.eps};
  // Without eps, a row that never had a gradient computes 0 / 0.
  const bool allows_row_grad =
      options.weight_decay == 0 && options.eps >= std::numeric_limits<float>::min();
  updates.add(state.prepare_update(rule, allows_row_grad, options.initial_accumulator_value));
}

}  // namespace tapegrad::optim
