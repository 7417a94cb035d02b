// What tapegrad.nn.Module is built on.

#include <tapegrad/nn/attention.h>
#include <tapegrad/nn/gradcheck.h>
#include <tapegrad/nn/recurrent.h>

#include "python/src/binding/binder.h"
#include "python/src/binding/callbacks.h"
#include "python/src/nn/modules.h"

namespace tapegrad::python {

NativeModule& read(Argument argument, As<NativeModule>) {
  return nb::cast<NativeModule&>(argument.value);
}

nb::object to_python(NativeModule native) { return nb::cast(std::move(native)); }

namespace {

template <class Layer>
Layer& as(NativeModule& self) {
  return dynamic_cast<Layer&>(*self.module);
}

nb::object listed(const nn::NamedTensors& tensors) {
  nb::list list;
  for (const auto& [name, x] : tensors) list.append(nb::make_tuple(to_python(name), to_python(x)));
  return list;
}

void add_tensor(NativeModule& self, const std::string& name, const OwnTensor& x,
                bool is_parameter) {
  // Assigning afterwards leaves a frozen parameter frozen.
  Tensor& slot = is_parameter ? self.module->register_parameter(name, {})
                              : self.module->register_buffer(name, {});
  slot = x;
}

nb::object check_module(NativeModule& self, nb::handle function, const TensorList& inputs,
                        double eps, double atol, double rtol, bool fast, uint64_t seed) {
  return to_python(
      gradcheck(*self.module, function_to_check(function), inputs, {eps, atol, rtol, fast, seed}));
}

void bind_tree(const Binder& bind) {
  bind.function("empty_module()", "", [] { return NativeModule{std::make_shared<nn::Module>()}; });
  bind.method("add_tensor(module, name, x, is_parameter)", "", add_tensor);
  bind.method("add_child(module, name, child)", "",
              [](NativeModule& self, const std::string& name, NativeModule& child) {
                self.module->register_module(name, child.module);
              });
  bind.method("slots(module) -> dict[str, Tensor | None]", "", [](NativeModule& self) {
    TensorMap tensors;
    for (const auto& [name, slot] : self.slots) tensors[name] = *slot;
    return tensors;
  });
  bind.method("fill_slot(module, name, x)", "",
              [](NativeModule& self, const std::string& name, const OwnTensor& x) {
                *self.slots.at(name) = x;
              });
  bind.method("named_parameters(module) -> list[tuple[str, Tensor]]", "",
              [](NativeModule& self) { return listed(self.module->named_parameters()); });
  bind.method("named_buffers(module) -> list[tuple[str, Tensor]]", "",
              [](NativeModule& self) { return listed(self.module->named_buffers()); });
  bind.method("train(module, on)", "", [](NativeModule& self, bool on) { self.module->train(on); });
  bind.long_method("to(module, dtype)", "",
                   [](NativeModule& self, DType dtype) { self.module->to(dtype); });
  bind.method("state_dict(module)", "",
              [](NativeModule& self) { return self.module->state_dict(); });
  bind.long_method("load_state_dict(module, state)", "",
                   [](NativeModule& self, const TensorMap& state, CallSite site) {
                     self.module->load_state_dict(state, site);
                   });
  bind.method("gradcheck(module, function, inputs, eps, atol, rtol, fast, seed) -> GradcheckReport",
              "", check_module);
}

void bind_forwards(const Binder& bind) {
  bind.long_method("forward(module, x)", "",
                   [](NativeModule& self, In x) { return as<nn::Layer>(self)(x); });
  bind.long_method("attend(module, query, key, value, attn_mask=None, key_padding_mask=None)", "",
                   [](NativeModule& self, In query, In key, In value, Maybe mask, Maybe padding) {
                     return as<nn::MultiheadAttention>(self)(
                         query, key, value, {or_undefined(mask), or_undefined(padding)});
                   });
  bind.method("out_proj(module)", "", [](NativeModule& self) {
    nn::Linear& layer = as<nn::MultiheadAttention>(self).out_proj;
    return NativeModule{{self.module, &layer}, {{"weight", &layer.weight}, {"bias", &layer.bias}}};
  });
  bind.long_method("run_gru(module, x, h_0=None)", "", [](NativeModule& self, In x, Maybe h_0) {
    const nn::GRUResult result = as<nn::GRU>(self)(x, or_undefined(h_0));
    return Tensors{result.output, result.h_n};
  });
  bind.long_method("run_lstm(module, x, h_0=None, c_0=None)", "",
                   [](NativeModule& self, In x, Maybe h_0, Maybe c_0) {
                     const nn::LSTMResult result =
                         as<nn::LSTM>(self)(x, or_undefined(h_0), or_undefined(c_0));
                     return Tensors{result.output, result.h_n, result.c_n};
                   });
}

}  // namespace

void bind_modules(const nb::module_& module) {
  const Binder bind(module, nb::class_<NativeModule>(module, "NativeModule"));
  bind_tree(bind);
  bind_forwards(bind);
}

}  // namespace tapegrad::python
