#include <tapegrad/detail/hosting.h>

#include "python/src/binding/binder.h"

namespace tapegrad::python {
namespace {

void bind_everything(const nb::module_& module) {
  translate_errors();
  detail::set_warning_handler(warn_in_python);
  to_python(DType::Bool);  // Looks the dtypes up while no other thread can be asking.

  nb::class_<Tensor> tensor(module, "Tensor", nb::is_weak_referenceable(), nb::is_final(),
                            "A strided array that can record the ops on it. Make one with "
                            "tensor(), from_dlpack(), zeros() and the like.");
  // Makes masked arrays and the like leave `array + tensor` to the tensor.
  tensor.attr("__array_priority__") = 1000;

  const Binder bind(module, tensor);
  bind_tensor(bind);
  bind_copying(bind);
  bind_subscripts(bind);
  bind_creation(bind);
  bind_maths(bind);
  bind_fuse(bind);
  bind_indexing(bind);
  bind_graphs(bind);
  bind_views(bind);
  bind_arrays(bind);
  bind_sorting(bind);
  bind_reductions(bind);
  bind_linalg(bind);
  bind_decompositions(bind);
  bind_softmax(bind);
  bind_attention(bind);
  bind_convolution(bind);
  bind_normalization(bind);
  bind_autograd(bind);
  bind_derivatives(bind);
  bind_recompute(bind);
  bind_gradcheck(bind);
  bind_check_gradient(bind);
  bind_runtime(bind);

  // A second namespace, so that the package can take every name of the first.
  const auto training = nb::borrow<nb::module_>(PyImport_AddModule("tapegrad._training"));
  training.attr("__file__") = module.attr("__file__");
  bind_modules(training);
  bind_layers(training);
  bind_nn_functions(training);
  bind_optim(training);
  bind_profiler(training);

  nb::module_::import_("atexit").attr("register")(nb::cpp_function(drop_callbacks));
}

}  // namespace
}  // namespace tapegrad::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro declares the parameter.
NB_MODULE(_core, module) {
  module.doc() = "The compiled part of tapegrad. Import its names from the package.";
  module.attr("__version__") = TAPEGRAD_PYTHON_VERSION;
  tapegrad::python::bind_everything(module);
}
