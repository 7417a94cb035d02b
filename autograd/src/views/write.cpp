#include "autograd/src/views/write.h"

#include <tapegrad/autograd.h>

#include <cassert>

#include "autograd/src/upcalls.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/write_tracking/write_log.h"

namespace tapegrad {
namespace {

/// Looks only at the elements that are written.
void run_and_undo_if_nan(const Tensor& x, const Selection* selection, FunctionRef<void()> kernel) {
  const Offsets offsets = offsets_in(layout_of(x), selection);
  const Tensor before = upcalls::read_raw(x, offsets);
  kernel();
  try {
    const Tensor after = upcalls::read_raw(x, offsets);
    if (!kernels::has_nan(after)) return;
    // x is one of the op's arguments, which are judged as they were.
    upcalls::assign_raw(x, offsets, before);
    fail_if_made_nan(after);
    upcalls::assign_raw(x, offsets, after);
  } catch (...) {
    upcalls::assign_raw(x, offsets, before);
    throw;
  }
}

}  // namespace

bool check_write(const Tensor& x, Arguments sources) {
  check_writable(x);
  const Tensor& base = base_of(x);
  if (!is_differentiable(x.dtype()) || !(is_recorded({base}) || is_recorded(sources))) return false;
  if (impl(base).history.state == History::State::Leaf) {
    fail<AutogradError>("the destination is ", &base == &x ? "" : "a view of ",
                        "a leaf that requires grad; write under NoGradGuard, or to a clone()");
  }
  check_shares_storage(x);
  if (impl(x).history.is_no_grad_view()) {
    fail<AutogradError>(
        "the destination is a view made under NoGradGuard, and this write is tracked; take the "
        "view outside the guard, or write inside it");
  }
  if (!base.is_contiguous() && overlaps_itself(layout_of(base))) {
    fail<AutogradError>("the destination's base, of shape ", base.shape(), " and strides ",
                        base.strides(), ", overlaps itself, so a tracked write has no gradient; ",
                        "write to a clone()");
  }
  return true;
}

bool is_watched_by_element(const Tensor& x) {
  return thread_state.detect_anomaly || impl(x).storage->saves.load(std::memory_order_acquire) > 0;
}

void write_in_place(const Tensor& x, const Ref<Selection>& selection, Ref<WriteNode> node,
                    Argument values, CallSite site, FunctionRef<void()> kernel) {
  assert(!x.is_read_only());
  const Tensor& base = base_of(x);
  if (node) {
    node->region = region_in_base(x, selection);
    connect(*node, {base, values}, base);
    carry_retain_grad(base, *node);
  }
  PendingWrite write(x, selection.get(), site);
  if (thread_state.detect_anomaly && !thread_state.in_backward_rule) {
    run_and_undo_if_nan(x, selection.get(), kernel);
  } else {
    kernel();
  }
  write.commit();
  if (node) set_history(base, std::move(node));
}

void declare_write(const Tensor& x, CallSite site) {
  const OpScope scope("declare_write", {x});
  PendingWrite(x, nullptr, site).commit();
}

}  // namespace tapegrad
