// Tensor's members, and the protocols that make it act like an array.

#include <tapegrad/views.h>

#include <complex>

#include "python/src/binding/arrays.h"
#include "python/src/binding/binder.h"

namespace tapegrad::python {
namespace {

nb::object item(Self x) {
  if (x.dtype() == DType::Bool) return to_python(x.item<bool>());
  if (is_integer(x.dtype())) return to_python(x.item<int64_t>());
  if (is_floating(x.dtype())) return to_python(x.item<double>());
  const auto value = x.item<std::complex<double>>();
  return nb::steal(PyComplex_FromDoubles(value.real(), value.imag()));
}

nb::object to_numpy(const Tensor& x) {
  if (x.dtype() == DType::BFloat16) {
    throw DTypeError("numpy: NumPy has no BFloat16; convert with to(tapegrad.float32)");
  }
  return nb::module_::import_("numpy").attr("asarray")(share(x));
}

/// BFloat16 widened, which loses nothing.
nb::object values_of(const Tensor& x) {
  return to_numpy(x.dtype() == DType::BFloat16 ? x.detach().to(DType::Float32) : x);
}

nb::object as_array(Self x, nb::handle dtype, nb::handle copy) {
  const bool must_share = copy.is(nb::bool_(false));
  nb::object array = nb::module_::import_("numpy").attr("array")(
      must_share ? to_numpy(x) : values_of(x), dtype, nb::arg("copy") = copy);
  if (is_recorded(x)) {
    warn_in_python(
        "a tracked tensor became a NumPy array, so no gradient flows through what NumPy computes "
        "from it; use tapegrad's ops, or pass its detach() or numpy()");
  }
  return array;
}

nb::object to_dlpack(Self x, nb::handle stream, nb::handle max_version, nb::handle device,
                     std::optional<bool> copy) {
  const Tensor source = copy.value_or(false) ? x.detach().clone() : Tensor(x);
  if (source.is_read_only() && (max_version.is_none() || max_version[0] < nb::int_(1))) {
    throw nb::buffer_error("__dlpack__: only DLPack 1.0 and later can mark a tensor read-only");
  }
  nb::object capsule = share(source).attr("__dlpack__")(nb::arg("stream") = stream,
                                                        nb::arg("max_version") = max_version,
                                                        nb::arg("dl_device") = device);
  if (copy.value_or(false)) mark_as_copy(capsule);
  return capsule;
}

int64_t length(Self x) {
  if (x.ndim() == 0) throw DTypeError("len: a 0-d tensor has no length; use item()");
  return x.size(0);
}

void bind_properties(const Binder& bind) {
  bind.property("shape(x)", "The size of each axis.", [](Self x) { return x.shape(); });
  bind.property("strides(x)", "The distance between neighbours along each axis, in elements.",
                [](Self x) { return x.strides(); });
  bind.property("ndim(x)", "The number of axes.", [](Self x) { return x.ndim(); });
  bind.property("dtype(x)", "The type of the elements.", [](Self x) { return x.dtype(); });
  bind.property("version(x)", "Counts the writes to the storage, which views share.",
                [](Self x) { return x.version(); });
  bind.property("T(x)", "A view with the axes reversed.", [](Self x) { return transpose(x); });
  bind.property("is_leaf(x)", "Whether no recorded op made this tensor.",
                [](Self x) { return x.is_leaf(); });
  bind.property(
      "requires_grad(x)", "Whether ops on this tensor are recorded.",
      [](Self x) { return x.requires_grad(); }, "requires_grad(x, on)",
      [](Self x, bool on) { x.requires_grad_(on); });
  bind.property(
      "grad(x) -> Tensor | None", "The stored gradient itself, or None before there is any.",
      [](Self x) { return x.grad(); }, "grad(x, gradient: Tensor | None)",
      [](Self x, const std::optional<OwnTensor>& gradient) {
        x.set_grad(gradient.value_or(OwnTensor()));
      });
}

void bind_members(const Binder& bind) {
  bind.method("size(x, axis)", "The size of one axis.",
              [](Self x, int64_t axis) { return x.size(axis); });
  bind.method("numel(x)", "The number of elements.", [](Self x) { return x.numel(); });
  bind.method("is_contiguous(x)", "Whether the elements lie side by side in row-major order.",
              [](Self x) { return x.is_contiguous(); });
  bind.method("is_read_only(x)", "Whether the memory was borrowed as read-only.",
              [](Self x) { return x.is_read_only(); });
  bind.method("item(x) -> Any", "The only element, as a Python number.", item);
  bind.method("tolist(x) -> Any", "The elements as nested lists.",
              [](Self x) -> nb::object { return values_of(x).attr("tolist")(); });
  bind.method("numpy(x) -> NDArray[Any]",
              "An array that shares the memory. Autograd cannot see writes through it: see "
              "declare_write.",
              to_numpy);
  bind.method("to(x, dtype)", "A converted copy, or the same tensor if the dtype is the same.",
              [](Self x, DType dtype) { return x.to(dtype); });
  bind.method("clone(x)", "A contiguous copy. Gradients flow through it.",
              [](Self x) { return x.clone(); });
  bind.method("contiguous(x)", "The same tensor if it is contiguous, else a clone.",
              [](Self x) { return x.contiguous(); });
  bind.method("detach(x)", "The same elements and version, without history.",
              [](Self x) { return x.detach(); });
}

void bind_protocols(const Binder& bind) {
  bind.method("__repr__(x)", "", [](Self x) { return to_string(x); });
  bind.method("__format__(x, spec: str) -> str", "", [](Self x, nb::handle spec) {
    const nb::object shown = nb::len(spec) == 0 ? to_python(to_string(x)) : item(x);
    return nb::object(shown.attr("__format__")(spec));
  });
  bind.method("__len__(x)", "", length);
  bind.method("__iter__(x) -> Iterator[Tensor]", "", [](Self x) -> nb::object {
    length(x);
    return nb::iter(to_python(unbind(x)));
  });
  bind.method("__bool__(x)", "", [](Self x) {
    if (x.numel() == 1) return x.item<bool>();
    throw ShapeError("bool: only a tensor of one element is true or false; use any() or all()");
  });
  bind.method("__int__(x) -> int", "", [](Self x) -> nb::object { return nb::int_(item(x)); });
  bind.method("__float__(x) -> float", "",
              [](Self x) -> nb::object { return nb::float_(item(x)); });
  bind.method("__complex__(x) -> complex", "",
              [](Self x) -> nb::object { return nb::handle(&PyComplex_Type)(item(x)); });
  bind.method("__index__(x)", "", [](Self x) {
    if (is_integer(x.dtype()) && x.ndim() == 0) return x.item<int64_t>();
    throw DTypeError("index: only a 0-d integer tensor can stand for an integer");
  });
  bind.method("__array__(x, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]", "",
              as_array);
  bind.method(
      "__dlpack__(x, stream=None, max_version: tuple[int, int] = None, "
      "dl_device: tuple[int, int] = None, copy=None) -> Any",
      "Shares the memory with another array library.", to_dlpack);
  bind.method("__dlpack_device__(x) -> tuple[int, int]", "", [](Self /*x*/) {
    return Shape{1, 0};
  });
}

}  // namespace

void bind_tensor(const Binder& bind) {
  bind_properties(bind);
  bind_members(bind);
  bind_protocols(bind);
}

}  // namespace tapegrad::python
