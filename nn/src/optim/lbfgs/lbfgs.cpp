#include <tapegrad/optim/lbfgs.h>

#include "nn/src/checks.h"
#include "nn/src/optim/lbfgs/descent.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad::optim {
namespace {

void check_count(const char* name, int64_t count) {
  if (count < 1) fail<ValueError>(name, " is ", count, "; it needs 1 or more");
}

}  // namespace

LBFGS::LBFGS(const TensorList& parameters, const LBFGSOptions& options)
    : Optimizer("LBFGS"),
      options_(options),
      inverse_hessian_(std::make_shared<detail::InverseHessian>(options.history_size)) {
  const OpScope scope("LBFGS", parameters.tensors());
  check_count("max_iter", options.max_iter);
  check_count("max_eval", options.max_eval.value_or(1));
  check_not_negative("tolerance_grad", options.tolerance_grad);
  check_not_negative("tolerance_change", options.tolerance_change);
  check_count("history_size", options.history_size);
  if (options.line_search_fn != LineSearch::StrongWolfe &&
      options.line_search_fn != LineSearch::None) {
    fail<ValueError>("line_search_fn is ", static_cast<int>(options.line_search_fn),
                     "; it needs StrongWolfe or None");
  }
  add_group(parameters.tensors(), options.lr, {});
}

LBFGS::LBFGS(LBFGS&& other) noexcept = default;
LBFGS& LBFGS::operator=(LBFGS&& other) noexcept = default;
LBFGS::~LBFGS() = default;

void LBFGS::check_usable() const {
  if (!inverse_hessian_) fail<ValueError>("the optimizer was moved from; use the one it went to");
  if (stepping_) fail<ValueError>("the optimizer is in a step; call this outside its closure");
}

void LBFGS::run_step(CallSite /*site*/) {
  fail<ValueError>("it got no closure; write step(closure), with a function that computes the ",
                   "loss, calls backward() and returns the loss");
}

Tensor LBFGS::step(const std::function<Tensor()>& closure, CallSite site) {
  const OpScope scope("LBFGS::step");
  if (!closure) fail<ValueError>("the closure is empty; pass a callable that returns the loss");
  check_usable();
  const ScopedValue stepping(stepping_, true);
  const NoGradGuard no_grad;
  LBFGSOptions options = options_;
  options.lr = lr() * lr_factor();
  const detail::FlatParameters flat(parameters());
  detail::Objective objective(flat, closure, site);
  detail::Descent descent(flat, objective, *inverse_hessian_, options);
  Tensor first_loss = descent.loss();
  descent.run();
  count_step();
  return first_loss;
}

void LBFGS::add_joint_state(TensorMap& state) const {
  if (inverse_hessian_) inverse_hessian_->save(state);
}

void LBFGS::finish_load(detail::StateMatch& match) {
  check_usable();
  const detail::FlatParameters flat(parameters());
  auto loaded = std::make_shared<detail::InverseHessian>(options_.history_size);
  loaded->take(match, flat.length(), flat.dtype());
  match.check("optimizer");
  inverse_hessian_ = std::move(loaded);
}

}  // namespace tapegrad::optim
