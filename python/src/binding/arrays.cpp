#include "python/src/binding/arrays.h"

#include <nanobind/ndarray.h>
#include <tapegrad/creation.h>

#include <memory>
#include <utility>
#include <vector>

#include "python/src/binding/from_python.h"
#include "python/src/binding/to_python.h"

namespace tapegrad::python {
namespace {

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  Code code = Code::Int;
  if (is_floating(dtype)) code = dtype == DType::BFloat16 ? Code::Bfloat : Code::Float;
  if (is_complex(dtype)) code = Code::Complex;
  if (dtype == DType::Bool) code = Code::Bool;
  if (dtype == DType::UInt8) code = Code::UInt;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * element_size(dtype)), 1};
}

DType dtype_from(nb::dlpack::dtype given) {
  for (uint8_t code = 0; code <= static_cast<uint8_t>(DType::Complex128); ++code) {
    if (dlpack_dtype(DType{code}) == given) return DType{code};
  }
  throw DTypeError("from_dlpack: no dtype has DLPack's type code " + std::to_string(given.code) +
                   " with " + std::to_string(given.bits) +
                   " bits; convert first, or let tensor() widen unsigned integers");
}

/// A Python object that owns `value`.
template <class T>
nb::capsule owner_of(T value) {
  auto owned = std::make_unique<T>(std::move(value));
  nb::capsule capsule(owned.get(), [](void* pointer) noexcept { delete static_cast<T*>(pointer); });
  static_cast<void>(owned.release());
  return capsule;
}

/// Calls `__dlpack__` directly, since nanobind would hide the producer's reason to refuse.
nb::object capsule_of(nb::handle source) {
  if (PyCapsule_CheckExact(source.ptr())) return nb::borrow(source);
  if (!nb::hasattr(source, "__dlpack__")) {
    throw DTypeError(std::string("from_dlpack: ") + Py_TYPE(source.ptr())->tp_name +
                     " has no __dlpack__ method; copy it with tensor()");
  }
  try {
    return source.attr("__dlpack__")(nb::arg("max_version") = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return source.attr("__dlpack__")();
}

}  // namespace

Tensor from_dlpack(nb::handle source) {
  if (const Tensor* own = tensor_in(source)) return own->detach();
  const nb::object capsule = capsule_of(source);
  nb::ndarray<nb::device::cpu> writable;
  nb::ndarray<nb::device::cpu, nb::ro> array;
  if (nb::try_cast(capsule, writable, false)) {
    array = decltype(array)(writable);
  } else if (!nb::try_cast(capsule, array, false)) {
    throw ValueError("from_dlpack: it needs an unused DLPack capsule of memory on the CPU");
  }
  const Shape shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  return from_blob(const_cast<void*>(array.data()), shape, dtype_from(array.dtype()),
                   {.strides = Strides(array.stride_ptr(), array.stride_ptr() + array.ndim()),
                    .deleter = [owner = Kept::owner(owner_of(array))](void* /*data*/) {},
                    .read_only = !writable.is_valid()});
}

Tensor copy_of_array(nb::handle data, const std::string& label, std::optional<DType> dtype,
                     std::optional<DType> float_dtype) {
  const nb::object prepared = package_attribute("_arrays", "prepare")(
      data, to_python(label), to_python(dtype), to_python(float_dtype));
  const Tensor source = from_dlpack(nb::object(prepared[0]));
  const nb::object chosen = prepared[1];
  const DType target =
      chosen.is_none() ? source.dtype() : DType{nb::cast<uint8_t>(chosen.attr("value"))};
  const LibraryScope scope(source.numel() >= kLongWork);
  return target == source.dtype() ? source.clone() : source.to(target);
}

nb::object share(const Tensor& x) {
  const std::vector<size_t> shape(x.shape().begin(), x.shape().end());
  // Consumers take a null pointer for a missing array, even when it has no elements.
  alignas(16) static char nothing[16];
  void* data = x.numel() == 0 ? nothing : const_cast<void*>(x.data<const void>());
  const nb::capsule owner = owner_of(x.detach());
  const auto dtype = dlpack_dtype(x.dtype());
  if (x.is_read_only()) {
    return nb::cast(nb::ndarray<nb::array_api, nb::ro>(data, shape.size(), shape.data(), owner,
                                                       x.strides().begin(), dtype));
  }
  return nb::cast(nb::ndarray<nb::array_api>(data, shape.size(), shape.data(), owner,
                                             x.strides().begin(), dtype));
}

}  // namespace tapegrad::python
