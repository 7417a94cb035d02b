// Backward, hooks, guards and custom ops.

#include <tapegrad/autograd.h>
#include <tapegrad/custom_op.h>
#include <tapegrad/detail/interrupts.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <memory>
#include <optional>

#include "python/src/binding/binder.h"
#include "python/src/binding/callbacks.h"

namespace tapegrad::python {
namespace {

/// Runs Python's signal handlers, so that Ctrl-C stops a pass. Taking the GIL may mean waiting for
/// another thread, so it is done only as often as keeps that to a small share of the time.
void raise_pending_signals() {
  using Clock = std::chrono::steady_clock;
  thread_local Clock::time_point next_check;
  const Clock::time_point start = Clock::now();
  if (start < next_check) return;
  with_gil([] { return PyErr_CheckSignals() == 0 ? true : throw nb::python_error(); });
  const Clock::time_point end = Clock::now();
  next_check = end + std::clamp<Clock::duration>(50 * (end - start), std::chrono::microseconds(100),
                                                 std::chrono::milliseconds(250));
}

detail::ThrownFor classify_exception(const std::exception& error) {
  using enum detail::ThrownFor;
  const auto* raised = dynamic_cast<const nb::python_error*>(&error);
  if (raised == nullptr) return Fault;
  return with_gil([&] {
    if (!raised->matches(PyExc_Exception)) return Interrupt;
    return raised->matches(PyExc_ValueError) || raised->matches(PyExc_IndexError) ? Refusal : Fault;
  });
}

nb::object register_hook(Self x, Argument hook, CallSite site) {
  if (PyCallable_Check(hook.value.ptr()) == 0) hook.refuse("a callable");
  return nb::cast(x.register_hook(
      [kept = Kept::callback(hook.value)](const Tensor& gradient) {
        return with_gil([&] { return returned_tensor(kept.get()(to_python(gradient)), "a hook"); });
      },
      site));
}

nb::list needs_of(const CustomContext& context, size_t inputs) {
  nb::list needs;
  for (size_t input = 0; input < inputs; ++input) needs.append(context.needs_grad(input));
  return needs;
}

/// The Python side is in _autograd.py. `forward(needs, inputs)` gives the outputs, the tensors to
/// save and a callable that runs the backward or the jvp, which the node keeps.
Tensors call_custom_op(const std::string& name, nb::handle forward, const TensorList& inputs,
                       bool has_jvp, bool once_differentiable) {
  const size_t count = inputs.tensors().size();
  const auto kept = std::make_shared<std::optional<Kept>>();
  const auto run_forward = [forward, count, kept](CustomContext& context, const Tensors& given) {
    const nb::object results = forward(needs_of(context, count), to_python(given));
    context.save_for_backward(returned_tensors(nb::object(results[1]), "save_for_backward"));
    *kept = Kept::callback(nb::object(results[2]));
    return returned_tensors(nb::object(results[0]), "a custom op's forward");
  };
  const auto rule = [&](bool is_jvp) -> CustomFunction {
    return [count, kept, is_jvp](CustomContext& context, const Tensors& incoming) {
      return with_gil([&] {
        const nb::object results = kept->value().get()(
            is_jvp, detail::is_for_higher_derivative(context), needs_of(context, count),
            to_python(context.saved_tensors()), to_python(incoming));
        return returned_tensors(results, is_jvp ? "a custom op's jvp" : "a custom op's backward");
      });
    };
  };
  return CustomOp(name, run_forward, rule(false),
                  {has_jvp ? rule(true) : nullptr, once_differentiable})(inputs.tensors());
}

/// Each mode has a stack of its own, so that generators may leave guards in any order.
std::vector<std::shared_ptr<void>>& open_guards(int64_t mode) {
  thread_local std::array<std::vector<std::shared_ptr<void>>, 3> stacks;
  return stacks.at(static_cast<size_t>(mode));
}

void open_guard(int64_t mode, bool on) {
  auto& stack = open_guards(mode);
  if (mode == 0 && !on) stack.push_back(std::make_shared<NoGradGuard>());
  if (mode == 0 && on) stack.push_back(std::make_shared<EnableGradGuard>());
  if (mode == 1) stack.push_back(std::make_shared<PreserveSavedGuard>());
  if (mode == 2) stack.push_back(std::make_shared<DetectAnomalyGuard>());
}

void close_guard(int64_t mode) {
  auto& stack = open_guards(mode);
  if (stack.empty()) throw AutogradError("guard: leave it on the thread that entered it");
  stack.pop_back();
}

void bind_autograd_members(const Binder& bind) {
  bind.method("requires_grad_(x, on=True)",
              "Makes this tensor a leaf that gathers gradients, or stops that.",
              [](Self x, bool on) { return x.requires_grad_(on); });
  bind.method("has_grad(x)", "Whether grad is not None, without making it dense.",
              [](Self x) { return x.has_grad(); });
  bind.method("set_grad(x, gradient: Tensor | None)", "Stores this gradient itself.",
              [](Self x, const std::optional<OwnTensor>& gradient) {
                x.set_grad(gradient.value_or(OwnTensor()));
              });
  bind.method("zero_grad(x)", "Drops the stored gradient.", [](Self x) { x.zero_grad(); });
  bind.method("retain_grad(x)", "Makes backward store this tensor's gradient, leaf or not.",
              [](Self x) { x.retain_grad(); });
  bind.long_method(
      "backward(x, gradient=None, retain_graph=None, create_graph=False, strong_zero=False, "
      "free_early=False)",
      "Adds the gradient of this tensor to every leaf that it depends on. A tensor of several "
      "elements needs the gradient of the result with respect to it.",
      [](Self x, const MaybeTensor& gradient, std::optional<bool> retain_graph, bool create_graph,
         bool strong_zero, bool free_early) {
        const BackwardOptions options{retain_graph, create_graph, strong_zero, free_early};
        gradient ? x.backward(*gradient, options) : x.backward(options);
      });

  const nb::class_<HookHandle> handle(bind.module(), "HookHandle",
                                      "Takes a hook off again. Dropping it leaves the hook on.");
  Binder(bind.module(), handle).method("remove(handle)", "Takes the hook off.", [](Argument self) {
    read_instance<HookHandle>(self, "a HookHandle").remove();
  });
  bind.method("register_hook(x, hook: Callable[[Tensor], Tensor | None]) -> HookHandle",
              "Calls hook(gradient) in each backward pass. A tensor that it returns replaces the "
              "gradient.",
              register_hook);
}

void bind_autograd_functions(const Binder& bind) {
  bind.long_function(
      "grad(outputs, inputs, grad_outputs=None, retain_graph=None, create_graph=False, "
      "allow_unused=False, strong_zero=False, free_early=False)",
      "The gradient of the outputs with respect to each input. No stored gradient changes. With "
      "allow_unused, an input that the outputs do not depend on gets None.",
      [](const TensorList& outputs, const TensorList& inputs,
         const std::optional<TensorList>& seeds, std::optional<bool> retain_graph,
         bool create_graph, bool allow_unused, bool strong_zero, bool free_early) {
        return grad(outputs, inputs,
                    {seeds ? seeds->tensors() : Tensors(), retain_graph, create_graph, allow_unused,
                     strong_zero, free_early});
      });
  bind.function("row_grad(x) -> RowGrad | None",
                "A copy of x's stored gradient if that is still held as rows.",
                [](Self x) -> std::optional<TensorTuple> {
                  const auto rows = row_grad(x);
                  if (!rows) return std::nullopt;
                  return TensorTuple{"RowGrad", {rows->rows, rows->values}};
                });
  bind.function("set_row_grad(x, rows, values)",
                "Replaces x's stored gradient by a copy of these rows. Repeats are summed.",
                [](Self x, const Tensor& rows, const Tensor& values) {
                  set_row_grad(x, {rows, values});
                });
  bind.function("declare_write(x)",
                "Tells autograd of a write that it cannot see, such as one through numpy(). Call "
                "it just before writing.",
                [](Self x, CallSite site) { declare_write(x, site); });
  bind.function("to_graphviz(outputs)", "The tape behind the outputs, in the DOT language.",
                to_graphviz);
  bind.function("is_grad_enabled()", "Whether ops on this thread are recorded.",
                [] { return is_grad_enabled(); });
  bind.function("_open_guard(mode, on)", "", open_guard);
  bind.function("_close_guard(mode)", "", close_guard);
  bind.function("_call_custom_op(name, forward, inputs, has_jvp, once_differentiable)", "",
                call_custom_op);
}

}  // namespace

void bind_autograd(const Binder& bind) {
  detail::set_interrupt_check(raise_pending_signals);
  detail::set_exception_classifier(classify_exception);
  detail::set_line_finder([] { return with_gil(python_call_site); });
  bind_autograd_members(bind);
  bind_autograd_functions(bind);
}

}  // namespace tapegrad::python
