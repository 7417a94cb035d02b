// Derivatives of whole functions.

#include <tapegrad/derivatives.h>

#include "python/src/binding/binder.h"
#include "python/src/binding/callbacks.h"

namespace tapegrad::python {
namespace {

// The sweeps run without the GIL, which f takes back. Neither function outlives its call.
TensorListFunction function_of_tensors(Argument f) {
  if (PyCallable_Check(f.value.ptr()) == 0) f.refuse("a callable");
  return [callable = f.value](const Tensors& inputs) -> TensorList {
    return with_gil([&] { return returned_tensors(callable(*to_python(inputs)), "f"); });
  };
}

TensorFunction function_of_tensor(Argument f) {
  if (PyCallable_Check(f.value.ptr()) == 0) f.refuse("a callable");
  return [callable = f.value](const Tensor& x) {
    return with_gil([&] { return returned_tensor(callable(to_python(x)), "f"); });
  };
}

nb::object call_jvp(Argument f, const TensorList& inputs, Argument tangents, bool create_graph) {
  Tensors directions;
  if (const Tensor* only = tensor_in(tangents.value)) {
    directions.push_back(*only);
  } else {
    for (const nb::handle item : read_items(tangents, "a Tensor or a list of them")) {
      directions.push_back(item.is_none() ? Tensor() : read(tangents.item(item), As<Tensor>()));
    }
  }
  const TensorListFunction function = function_of_tensors(f);
  const JvpResult result =
      without_gil([&] { return jvp(function, inputs, directions, {create_graph}); });
  return package_attribute("_results", "JvpResult")(to_python(result.outputs),
                                                    to_python(result.tangents));
}

template <Tensor (*Dense)(const TensorFunction&, const Tensor&, const JacobianOptions&)>
Tensor call_dense(Argument f, In x, Argument mode, bool create_graph) {
  const TensorFunction function = function_of_tensor(f);
  const auto chosen = static_cast<JacobianMode>(read_choice(mode, {"auto", "forward", "reverse"}));
  return without_gil([&] { return Dense(function, x, {chosen, create_graph}); });
}

Tensor call_hvp(Argument f, In x, In v, bool create_graph) {
  const TensorFunction function = function_of_tensor(f);
  return without_gil([&] { return hvp(function, x, v, {create_graph}); });
}

TensorTuple call_jacobian_pattern(Argument f, In x) {
  const TensorFunction function = function_of_tensor(f);
  const SparsityPattern pattern = without_gil([&] { return jacobian_pattern(function, x); });
  return {"SparsityPattern", {pattern.rows, pattern.columns}};
}

template <SparseDerivative (*Sparse)(const TensorFunction&, const Tensor&, const SparseOptions&)>
nb::object call_sparse(Argument f, In x, Argument pattern, bool create_graph) {
  const TensorFunction function = function_of_tensor(f);
  SparseOptions options{.create_graph = create_graph};
  if (!pattern.value.is_none()) {
    constexpr const char* kNeeded = "a pair of rows and columns";
    const nb::tuple lists = read_items(pattern, kNeeded);
    if (lists.size() != 2) pattern.refuse(kNeeded);
    options.pattern = {read(pattern.item(lists[0]), As<Tensor>()),
                       read(pattern.item(lists[1]), As<Tensor>())};
  }
  const SparseDerivative found = without_gil([&] { return Sparse(function, x, options); });
  return package_attribute("_results", "SparseDerivative")(
      to_python(found.rows), to_python(found.columns), to_python(found.values), found.passes);
}

}  // namespace

void bind_derivatives(const Binder& bind) {
  bind.function(
      "jvp(f: Callable[..., Any], inputs, tangents: Tensor | Iterable[TensorLike | None], "
      "create_graph=False) -> JvpResult",
      "The outputs of f(*inputs), and how fast they change as the inputs move along the tangents, "
      "as two lists. A tangent of None means zeros.",
      call_jvp);
  bind.function(
      "jacobian(f: Callable[[Tensor], Tensor], x, mode: JacobianMode = 'auto', create_graph=False)",
      "The derivative of each element of f(x) by each of x, with shape f(x).shape + x.shape.",
      call_dense<jacobian>);
  bind.function(
      "hessian(f: Callable[[Tensor], Tensor], x, mode: JacobianMode = 'auto', create_graph=False)",
      "The second derivatives of the one number f(x), with shape x.shape + x.shape.",
      call_dense<hessian>);
  bind.function("hvp(f: Callable[[Tensor], Tensor], x, v, create_graph=False)",
                "The Hessian of f at x times v, without the Hessian.", call_hvp);
  bind.function("jacobian_pattern(f: Callable[[Tensor], Tensor], x) -> SparsityPattern",
                "Which flat outputs can depend on which flat inputs, wherever f runs the same ops "
                "on the same indices.",
                call_jacobian_pattern);
  bind.function(
      "sparse_jacobian(f: Callable[[Tensor], Tensor], x, pattern: Sequence[TensorLike] | None = "
      "None, create_graph=False) -> SparseDerivative",
      "The entries of the Jacobian of the flattened tensors. Without a pattern it finds one.",
      call_sparse<sparse_jacobian>);
  bind.function(
      "sparse_hessian(f: Callable[[Tensor], Tensor], x, pattern: Sequence[TensorLike] | None = "
      "None, create_graph=False) -> SparseDerivative",
      "The entries of the Hessian by the flattened x. Without a pattern it finds one.",
      call_sparse<sparse_hessian>);
  bind.long_function("per_sample_grad(losses, parameters)",
                     "For losses [B], a tensor [B, ...] for each parameter, whose row b is the "
                     "gradient of losses[b].",
                     [](Self losses, const TensorList& parameters) {
                       return per_sample_grad(losses, parameters);
                     });
}

}  // namespace tapegrad::python
