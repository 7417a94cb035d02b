// Optimizers, schedules, batching and checkpoints.

#include <tapegrad/creation.h>
#include <tapegrad/nn/batches.h>
#include <tapegrad/nn/checkpoint.h>
#include <tapegrad/optim/clipping.h>
#include <tapegrad/optim/custom.h>
#include <tapegrad/optim/lbfgs.h>
#include <tapegrad/optim/optimizers.h>
#include <tapegrad/optim/schedules.h>

#include "python/src/binding/binder.h"
#include "python/src/binding/callbacks.h"
#include "python/src/nn/modules.h"

namespace tapegrad::python {

/// The C++ side of a Python optimizer. The first group of parameters decides its kind.
struct NativeOptimizer {
  std::shared_ptr<optim::Optimizer> made;

  optim::Optimizer& get() const {
    if (!made) throw ValueError("optimizer: it has no parameters yet");
    return *made;
  }

  template <class Kind, class Options>
  void add_group(const TensorList& parameters, const Options& options) {
    if (made) return dynamic_cast<Kind&>(*made).add_param_group(parameters, options);
    made = std::make_shared<Kind>(parameters, options);
  }
};

template <>
inline constexpr const char* kTakes<NativeOptimizer> = "NativeOptimizer";

NativeOptimizer& read(Argument argument, As<NativeOptimizer>) {
  return read_instance<NativeOptimizer>(argument, "an optimizer");
}

template <>
inline constexpr const char* kTakes<optim::LineSearch> = "str | None";

optim::LineSearch read(Argument argument, As<optim::LineSearch>) {
  if (argument.value.is_none()) return optim::LineSearch::None;
  return static_cast<optim::LineSearch>(read_choice(argument, {"strong_wolfe", "none"}));
}

/// Remembers its arguments, which are all that a copy needs.
struct NativeBatches : nn::Batches {
  NativeBatches(int64_t items, int64_t size, const nn::BatchesOptions& given)
      : Batches(items, size, given), count(items), batch_size(size), options(given) {}

  int64_t count;
  int64_t batch_size;
  nn::BatchesOptions options;
};

NativeBatches& read(Argument argument, As<NativeBatches>) {
  return read_instance<NativeBatches>(argument, "Batches");
}

namespace {

template <class Kind, class Options>
void add_adam_group(NativeOptimizer& self, const TensorList& parameters, double lr, double beta1,
                    double beta2, double eps, double weight_decay, bool lazy, bool master_weights) {
  self.add_group<Kind>(parameters,
                       Options{lr, {beta1, beta2}, eps, weight_decay, lazy, master_weights});
}

struct PythonGroup {
  double lr;
  bool master_weights;
  /// Python keeps the other options under this number.
  int64_t number;
};

/// From a dict of Python's.
TensorMap returned_state(nb::handle entries, const char* who) {
  TensorMap state;
  for (const auto [name, x] : nb::cast<nb::dict>(entries)) {
    if (!nb::isinstance<nb::str>(name)) {
      throw DTypeError(std::string(who) + " gave a name that is not a string");
    }
    const auto text = nb::cast<nb::bytes>(name.attr("encode")());
    state.emplace(std::string(text.c_str(), text.size()), returned_tensor(x, who));
  }
  return state;
}

/// Calls the methods of the `optim.CustomOptimizer` that owns it.
class PythonOptimizer : public optim::CustomOptimizer<PythonGroup> {
 public:
  PythonOptimizer(nb::handle owner, const std::string& name, const TensorList& parameters,
                  const PythonGroup& group)
      : CustomOptimizer(name, parameters, group), owner_(owner) {}

 private:
  TensorMap initial_state(const Tensor& parameter, const PythonGroup& group) const override {
    return with_gil([&] {
      return returned_state(
          owner_().attr("_call_initial_state")(to_python(parameter), group.number, group.lr),
          "CustomOptimizer: initial_state");
    });
  }

  void update(const Tensor& parameter, TensorMap& state, const PythonGroup& group,
              int64_t step) const override {
    state = with_gil([&] {
      const nb::object entries = to_python(state);
      owner_().attr("_call_update")(to_python(parameter), entries, group.number, group.lr, step);
      return returned_state(entries, "CustomOptimizer: update");
    });
  }

  /// Weak, since Python's collector could not see the cycle.
  nb::weakref owner_;
};

void add_custom_group(NativeOptimizer& self, nb::handle owner, const std::string& name,
                      const TensorList& parameters, double lr, bool master_weights) {
  if (!self.made) {
    self.made = std::make_shared<PythonOptimizer>(owner, name, parameters,
                                                  PythonGroup{lr, master_weights, 0});
    return;
  }
  dynamic_cast<PythonOptimizer&>(*self.made)
      .add_param_group(parameters, {lr, master_weights, self.made->num_groups()});
}

void add_lbfgs(NativeOptimizer& self, const TensorList& parameters, double lr, int64_t max_iter,
               std::optional<int64_t> max_eval, double tolerance_grad, double tolerance_change,
               int64_t history_size, optim::LineSearch line_search_fn) {
  if (self.made) {
    throw ValueError("LBFGS: it has one group; pass all the parameters to the constructor");
  }
  self.made = std::make_shared<optim::LBFGS>(
      parameters, optim::LBFGSOptions{lr, max_iter, max_eval, tolerance_grad, tolerance_change,
                                      history_size, line_search_fn});
}

/// A closure may return its loss as a number.
Tensor returned_loss(nb::handle result) {
  if (tensor_in(result) == nullptr && PyNumber_Check(result.ptr()) != 0) {
    return full({}, nb::cast<double>(nb::float_(result)), DType::Float64);
  }
  return returned_tensor(result, "LBFGS::step: the closure");
}

Tensor step_with(NativeOptimizer& self, Argument closure, CallSite site) {
  auto& optimizer = dynamic_cast<optim::LBFGS&>(self.get());
  const auto call = [&] { return with_gil([&] { return returned_loss(closure.value()); }); };
  return without_gil([&] { return optimizer.step(call, site); });
}

void bind_optimizer(const nb::module_& module) {
  const Binder bind(module, nb::class_<NativeOptimizer>(module, "NativeOptimizer").def(nb::init()));
  // Older pickles do not pass master_weights.
  bind.method(
      "add_sgd(optimizer, parameters, lr, momentum, dampening, weight_decay, nesterov, "
      "master_weights=False)",
      "",
      [](NativeOptimizer& self, const TensorList& parameters, double lr, double momentum,
         double dampening, double weight_decay, bool nesterov, bool master_weights) {
        self.add_group<optim::SGD>(
            parameters,
            optim::SGDOptions{lr, momentum, dampening, weight_decay, nesterov, master_weights});
      });
  bind.method(
      "add_adam(optimizer, parameters, lr, beta1, beta2, eps, weight_decay, lazy, "
      "master_weights=False)",
      "", add_adam_group<optim::Adam, optim::AdamOptions>);
  bind.method(
      "add_adamw(optimizer, parameters, lr, beta1, beta2, eps, weight_decay, lazy, "
      "master_weights=False)",
      "", add_adam_group<optim::AdamW, optim::AdamWOptions>);
  bind.method(
      "add_adagrad(optimizer, parameters, lr, lr_decay, weight_decay, initial_accumulator_value, "
      "eps, master_weights=False)",
      "",
      [](NativeOptimizer& self, const TensorList& parameters, double lr, double lr_decay,
         double weight_decay, double initial, double eps, bool master_weights) {
        self.add_group<optim::Adagrad>(
            parameters,
            optim::AdagradOptions{lr, lr_decay, weight_decay, initial, eps, master_weights});
      });
  bind.method(
      "add_lbfgs(optimizer, parameters, lr, max_iter, max_eval, tolerance_grad, tolerance_change, "
      "history_size, line_search_fn)",
      "", add_lbfgs);
  bind.method("add_custom(optimizer, owner, name, parameters, lr, master_weights)", "",
              add_custom_group);
  bind.method("step_with(optimizer, closure)", "", step_with);
  bind.method("zero_grad(optimizer)", "", [](NativeOptimizer& self) { self.get().zero_grad(); });
  bind.long_method("step(optimizer)", "",
                   [](NativeOptimizer& self, CallSite site) { self.get().step(site); });
  bind.method("parameters(optimizer)", "",
              [](NativeOptimizer& self) { return self.get().parameters(); });
  bind.method("num_groups(optimizer)", "",
              [](NativeOptimizer& self) { return self.get().num_groups(); });
  bind.method("lr(optimizer, group)", "",
              [](NativeOptimizer& self, int64_t group) { return self.get().lr(group); });
  bind.method("set_lr(optimizer, lr, group=None)", "",
              [](NativeOptimizer& self, double lr, std::optional<int64_t> group) {
                group ? self.get().set_lr(lr, *group) : self.get().set_lr(lr);
              });
  bind.method("lr_factor(optimizer)", "",
              [](NativeOptimizer& self) { return self.get().lr_factor(); });
  bind.method("set_lr_factor(optimizer, factor)", "",
              [](NativeOptimizer& self, double factor) { self.get().set_lr_factor(factor); });
  bind.method("state_dict(optimizer)", "",
              [](NativeOptimizer& self) { return self.get().state_dict(); });
  bind.long_method(
      "load_state_dict(optimizer, state)", "",
      [](NativeOptimizer& self, const StateDict& state) { self.get().load_state_dict(state); });
}

void bind_helpers(const Binder& bind) {
  bind.long_function(
      "clip_grad_norm_(parameters, max_norm, norm_type=2.0, error_if_nonfinite=False)",
      "Scales the gradients so that their joint norm is at most max_norm. Returns the norm before.",
      [](const TensorList& parameters, double max_norm, double norm_type, bool error_if_nonfinite,
         CallSite site) {
        return optim::clip_grad_norm_(parameters, max_norm, {norm_type, error_if_nonfinite}, site);
      });
  bind.long_function("clip_grad_value_(parameters, clip_value)",
                     "Limits each element of the gradients to [-clip_value, clip_value].",
                     optim::clip_grad_value_);
  bind.function("warmup_schedule(step, warmup_steps)",
                "(step + 1) / warmup_steps, until that reaches 1: a factor for set_lr_factor.",
                optim::warmup_schedule);
  bind.function("cosine_schedule(step, total_steps, warmup_steps=0, final_factor=0.0)",
                "Half a cosine wave from 1 down to final_factor, after any warm-up.",
                [](int64_t step, int64_t total_steps, int64_t warmup_steps, double final_factor) {
                  return optim::cosine_schedule(step, total_steps, {warmup_steps, final_factor});
                });
}

void bind_batches(const nb::module_& module) {
  nb::class_<NativeBatches> type(
      module, "Batches", "Deals the positions [0, count) out in batches, epoch after epoch.");
  type.def(
      "__init__",
      [](NativeBatches* self, int64_t count, int64_t batch_size, bool shuffle, uint64_t seed,
         bool drop_last, int64_t rank, int64_t world_size) {
        new (self) NativeBatches(count, batch_size, {shuffle, seed, drop_last, rank, world_size});
      },
      nb::arg("count"), nb::arg("batch_size"), nb::arg("shuffle") = true, nb::arg("seed") = 0,
      nb::arg("drop_last") = false, nb::arg("rank") = 0, nb::arg("world_size") = 1);
  const Binder bind(module, type);
  bind.method("size(batches)", "The number of batches in an epoch.",
              [](NativeBatches& self) { return self.size(); });
  // These two keep the GIL, which guards the cached order of the epoch.
  bind.method("at(batches, step) -> Tensor",
              "The int64 positions of a batch. Steps count on through the epochs.",
              [](NativeBatches& self, int64_t step) { return to_python(self.at(step)); });
  bind.method("epoch(batches, number) -> list[Tensor]", "All batches of one epoch.",
              [](NativeBatches& self, int64_t number) { return to_python(self.epoch(number)); });
  bind.method("weight(batches, step)", "The factor of this rank's mean loss.",
              [](NativeBatches& self, int64_t step) { return self.weight(step); });
  bind.method("__reduce__(batches) -> tuple[Any, ...]", "", [](Argument self) -> nb::object {
    const NativeBatches& batches = read(self, As<NativeBatches>());
    const auto& [shuffle, seed, drop_last, rank, world_size] = batches.options;
    return package_attribute("_copying", "reduce_to_arguments")(
        self.value, nb::type<NativeBatches>(), batches.count, batches.batch_size, shuffle, seed,
        drop_last, rank, world_size);
  });
}

void save(const Path& path, FlatModule& model, NativeOptimizer& optimizer, Argument counters) {
  nn::Counters numbers;
  for (const auto [name, value] : nb::cast<nb::dict>(counters.value)) {
    numbers[read(counters.item(name), As<std::string>())] =
        read(counters.item(value), As<int64_t>());
  }
  without_gil([&] { nn::save_checkpoint(path, model, optimizer.get(), numbers); });
}

nb::object load(const Path& path, FlatModule& model, Argument optimizer, CallSite site) {
  optim::Optimizer* target =
      optimizer.value.is_none() ? nullptr : &read(optimizer, As<NativeOptimizer>()).get();
  const nn::Counters numbers = without_gil([&] {
    return target != nullptr ? nn::load_checkpoint(path, model, *target, site)
                             : nn::load_checkpoint(path, model, site);
  });
  nb::dict counters;
  for (const auto& [name, value] : numbers) counters[to_python(name)] = value;
  return counters;
}

}  // namespace

void bind_optim(const nb::module_& module) {
  const Binder bind(module, {});
  bind_optimizer(module);
  bind_helpers(bind);
  bind_batches(module);
  bind.function("save_checkpoint(path, model, optimizer, counters)", "", save);
  bind.function("load_checkpoint(path, model, optimizer) -> dict[str, int]", "", load);
}

}  // namespace tapegrad::python
