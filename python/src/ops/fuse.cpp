#include <tapegrad/fuse.h>

#include <algorithm>

#include "python/src/binding/binder.h"
#include "python/src/binding/callbacks.h"

// The Python side is in _fuse.py.
namespace tapegrad::python {
namespace {

void collect_python_garbage() {
  with_gil([] { return PyGC_Collect(); });
}

nb::object fuse_callable(nb::handle function) {
  const auto call = [kept = Kept::callback(function)](const Tensors& inputs) -> TensorList {
    return with_gil(
        [&] { return returned_tensors(kept.get()(*to_python(inputs)), "fuse: its function"); });
  };
  return nb::cast(FusedFunction(detail::make_traces(call, collect_python_garbage)));
}

nb::object call_fused_function(Argument traces, Argument inputs) {
  const FusedFunction& function = read_instance<FusedFunction>(traces, "a fused function");
  Tensors tensors;
  double work = 1;
  for (const nb::handle item : inputs.value) {
    const Tensor* x = tensor_in(item);
    if (x == nullptr) {
      throw DTypeError("fuse: argument " + std::to_string(tensors.size()) + " is a value of type " +
                       Py_TYPE(item.ptr())->tp_name +
                       "; it needs a Tensor, so pass a number as tensor(number)");
    }
    work = std::max(work, static_cast<double>(x->numel()) *
                              (tensors.empty() || x->shape() == tensors[0].shape() ? 1 : work));
    tensors.push_back(*x);
  }
  const auto call = [&] { return function(std::move(tensors)); };
  return to_python(work >= kLongWork ? without_gil(call) : call());
}

}  // namespace

void bind_fuse(const Binder& bind) {
  const nb::class_<FusedFunction> traces(bind.module(), "_Traces");
  bind.function("_fuse(function) -> object", "", fuse_callable);
  bind.function("_call_fused(traces: object, inputs: tuple[Tensor, ...]) -> Tensor", "",
                call_fused_function);
}

}  // namespace tapegrad::python
