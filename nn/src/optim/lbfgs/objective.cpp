#include "nn/src/optim/lbfgs/objective.h"

#include <tapegrad/autograd.h>

#include <algorithm>
#include <iterator>

#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/diagnostics/warn.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad::detail {
namespace {

void check_closure_loss(const Tensor& loss) {
  if (!loss.defined()) fail<ValueError>("the closure returned no tensor; return the loss");
  if (loss.numel() != 1) {
    fail<ShapeError>("the closure returned shape ", loss.shape(),
                     "; return a loss of one element, such as a sum or a mean");
  }
  if (is_complex(loss.dtype())) {
    fail<DTypeError>("the closure returned a ", loss.dtype(), " loss; return a real one");
  }
}

/// For a closure that left out `backward`. If it did not, the loss reaches none of these.
void store_gradients_of(const Tensor& loss, const std::vector<Tensor>& parameters) {
  std::vector<Tensor> tracked;
  std::ranges::copy_if(parameters, std::back_inserter(tracked),
                       [](const Tensor& x) { return x.requires_grad(); });
  if (tracked.empty()) return;
  const std::vector<Tensor> gradients = grad(loss, tracked, {.allow_unused = true});
  for (size_t i = 0; i < tracked.size(); ++i) tracked[i].set_grad(gradients[i]);
}

}  // namespace

Tensor Objective::call_closure() {
  const CallbackScope outside;
  const ScopedValue recording(thread_state.grad_enabled, true);
  return closure_();
}

Evaluation Objective::evaluate() {
  const std::vector<Tensor>& tensors = parameters_.tensors();
  for (const Tensor& x : tensors) x.zero_grad();
  ++calls_;
  const Tensor loss = call_closure();
  check_closure_loss(loss);
  parameters_.check_dtypes();
  if (std::ranges::none_of(tensors, [](const Tensor& x) { return x.has_grad(); })) {
    if (loss.requires_grad()) {
      const CallbackScope outside;
      store_gradients_of(loss, tensors);
    } else if (calls_ == 1) {
      warn("no parameter got a gradient, so none moves; have the closure compute the loss from ",
           "tracked parameters, and call backward() on it");
    }
  }
  Evaluation result = {position_, kernels::copy_of(loss), {}, {}};
  for (const Tensor& x : tensors) result.gradients.push_back(x.grad());
  result.gradient = parameters_.joined(result.gradients);
  return result;
}

Evaluation Objective::at_start() {
  position_ = parameters_.joined(parameters_.tensors());
  return evaluate();
}

Evaluation Objective::at(Tensor position, const Evaluation& from) {
  parameters_.assign(position, from.gradients, site_);
  position_ = std::move(position);
  return evaluate();
}

void Objective::return_to(const Evaluation& point, const Evaluation& from) {
  if (is_same_tensor(position_, point.position)) return;
  parameters_.assign(point.position, from.gradients, site_);
  position_ = point.position;
  for (size_t i = 0; const Tensor& x : parameters_.tensors()) {
    const Tensor& gradient = point.gradients[i++];
    // The closure may have converted it.
    const bool fits = gradient.defined() && gradient.dtype() == x.dtype();
    x.set_grad(fits ? gradient : Tensor());
  }
}

}  // namespace tapegrad::detail
