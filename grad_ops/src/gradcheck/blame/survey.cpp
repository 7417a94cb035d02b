#include "grad_ops/src/gradcheck/blame/survey.h"

#include <tapegrad/detail/interrupts.h>

#include <algorithm>

#include "autograd/src/tape/record.h"
#include "tensor/src/diagnostics/op_interceptor.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/write_tracking/access_watcher.h"

namespace tapegrad {
namespace {

/// Hides the survey's own work from itself, and from `recompute`.
class OutOfSight {
  ScopedValue<Witness*> witness_{witness, nullptr};
  Unwatched unwatched_;
};

std::vector<Tensor> plain_copies(const std::vector<Tensor>& tensors) {
  const OutOfSight hidden;
  std::vector<Tensor> copies;
  copies.reserve(tensors.size());
  for (const Tensor& x : tensors) copies.push_back(x.defined() ? kernels::copy_of(x) : x);
  return copies;
}

}  // namespace

Survey::Survey(const Probe& probe, Direction moves, double factor, CallVisitor visit,
               Substitute substitute)
    : probe_(probe), visit_(std::move(visit)), substitute_(std::move(substitute)) {
  const CountedTracer tracer;
  const ScopedValue<Witness*> watching(witness, static_cast<Witness*>(this));
  call_ = probe.call_after(moves, factor);
  is_in_function_ = false;
}

void Survey::run_backward(Direction of, const TensorRange* input) {
  const ScopedValue<Witness*> watching(witness, static_cast<Witness*>(this));
  probe_.gradient_of(of, call_, input);
}

Reals Survey::values() const {
  Reals all;
  for (const TensorRange& output : probe_.outputs()) {
    const Reals some = reals_of(call_.results.at(output.tensor));
    all.insert(all.end(), some.begin(), some.end());
  }
  all.resize(probe_.values().size(), NAN);
  return all;
}

int64_t Survey::on_custom_call(const CustomOp& op, const char* name,
                               const std::vector<Tensor>& inputs, CallSite site) {
  if (!is_in_function_ || thread_state.in_backward_rule) return -1;
  calls.push_back({name, detail::running_line(site), plain_copies(inputs)});
  latest_inputs_ = inputs;
  if (visit_) {
    const OutOfSight hidden;
    visit_(calls.size() - 1, op, inputs);
  }
  return std::ssize(calls) - 1;
}

void Survey::on_custom_incoming(int64_t call, const std::vector<Tensor>& gradients) {
  if (call >= std::ssize(calls)) return;
  CustomCall& seen = calls[static_cast<size_t>(call)];
  seen.incoming = plain_copies(gradients);
  seen.is_differentiated_twice |= is_in_function_ && thread_state.grad_enabled;
}

void Survey::on_custom_outgoing(int64_t call, const std::vector<Tensor>& gradients) {
  if (call < std::ssize(calls)) calls[static_cast<size_t>(call)].outgoing = plain_copies(gradients);
}

void Survey::on_hook(const char* op, CallSite site, const Tensor& before, const Tensor& after) {
  if (reals_of(before) == reals_of(after)) return;
  hooks.push_back({op, site, before, plain_copies({after})[0]});
}

bool Survey::add_cut(std::string how, const Tensor& x, bool can_freeze) {
  const auto is_x = [&](const Tensor& input) { return is_same_tensor(input, x); };
  if (!is_in_function_ || thread_state.in_backward_rule ||
      (!thread_state.grad_enabled && std::ranges::any_of(latest_inputs_, is_x))) {
    return false;
  }
  std::string source;
  try {
    source = edge_of(x)->name();
  } catch (const AutogradError&) {
    source = "an unrecorded write";
  }
  cuts.push_back({std::move(how), std::move(source), detail::running_line({}), plain_copies({x})[0],
                  can_freeze});
  return true;
}

Tensor Survey::on_unrecorded_read(const char* how, const Tensor& x) {
  if (!add_cut(join(how, "()"), x, true) || !substitute_) return {};
  const Tensor values = substitute_(cuts.size() - 1);
  if (!values.defined() || values.shape() != x.shape() || values.dtype() != x.dtype()) return {};
  replaced_.push_back(x);
  return plain_copies({values})[0];
}

void Survey::on_unrecorded_op(const char* op, const Tensor& x) {
  const std::string_view name = op;
  if (name == "item" || name == "to_vector") return;
  add_cut(name.starts_with("grad()") ? op : join("an unrecorded ", op), x, false);
}

}  // namespace tapegrad
