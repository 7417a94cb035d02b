#include "python/src/binding/arrays.h"

#include <nanobind/ndarray.h>
#include <tapegrad/creation.h>
#include <tapegrad/fuse.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>

#include <cstdint>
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

/// The dtype as which elements are borrowed: wide unsigned integers have none of their own.
DType carrier_of(nb::dlpack::dtype given, const std::string& label) {
  using Code = nb::dlpack::dtype_code;
  nb::dlpack::dtype wanted = given;
  if (Code{given.code} == Code::UInt && given.bits > 8)
    wanted.code = static_cast<uint8_t>(Code::Int);
  for (uint8_t code = 0; code <= static_cast<uint8_t>(DType::Complex128); ++code) {
    if (dlpack_dtype(DType{code}) == wanted) return DType{code};
  }
  throw DTypeError(label + " has DLPack's type code " + std::to_string(given.code) + " with " +
                   std::to_string(given.bits) + " bits, which no dtype has; convert it first");
}

/// How every versioned DLPack tensor begins. Only `major` is fixed across major versions.
struct VersionedHead {
  uint32_t major;
  uint32_t minor;
  void* manager;
  void (*deleter)(void*);
  uint64_t flags;
};

/// Null for a capsule from before DLPack 1.0.
VersionedHead* head_of(nb::handle capsule) {
  constexpr const char* kName = "dltensor_versioned";
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  return static_cast<VersionedHead*>(PyCapsule_GetPointer(capsule.ptr(), kName));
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

struct Borrowed {
  Tensor elements;
  bool is_wide_unsigned = false;
};

Borrowed borrow_elements(nb::handle source, const std::string& label) {
  if (const Tensor* own = tensor_in(source)) return {own->detach()};
  const nb::object capsule = capsule_of(source);
  if (const VersionedHead* head = head_of(capsule); head != nullptr && head->major > 1) {
    throw ValueError(label + " is of DLPack version " + std::to_string(head->major) +
                     "; ask its producer for version 1, with max_version=(1, 0)");
  }
  nb::ndarray<nb::device::cpu> writable;
  nb::ndarray<nb::device::cpu, nb::ro> array;
  if (nb::try_cast(capsule, writable, false)) {
    array = decltype(array)(writable);
  } else if (!nb::try_cast(capsule, array, false)) {
    throw ValueError(label + " needs to give an unused DLPack capsule of memory on the CPU");
  }
  const Shape shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  const DType dtype = carrier_of(array.dtype(), label);
  return {from_blob(const_cast<void*>(array.data()), shape, dtype,
                    {.strides = Strides(array.stride_ptr(), array.stride_ptr() + array.ndim()),
                     .deleter = [owner = Kept::owner(owner_of(array))](void* /*data*/) {},
                     .read_only = !writable.is_valid()}),
          array.dtype() != dlpack_dtype(dtype)};
}

/// The values of unsigned integers that were borrowed as signed ones.
Tensor widened(const Tensor& bits, const std::string& label) {
  if (bits.dtype() == DType::Int16) return bitwise_and(bits.to(DType::Int32), 0xFFFF);
  if (bits.dtype() == DType::Int32) return bitwise_and(bits.to(DType::Int64), int64_t{0xFFFFFFFF});
  if (bits.numel() > 0 && min(bits).item<int64_t>() < 0) {
    throw DTypeError(label + " holds " +
                     std::to_string(static_cast<uint64_t>(min(bits).item<int64_t>())) +
                     ", which does not fit int64");
  }
  return bits.clone();
}

}  // namespace

Tensor from_dlpack(nb::handle source) {
  const Borrowed borrowed = borrow_elements(source, "from_dlpack: source");
  if (borrowed.is_wide_unsigned) {
    throw DTypeError(
        "from_dlpack: no dtype can share unsigned integers of more than 8 bits; tensor() copies "
        "and widens them");
  }
  return borrowed.elements;
}

Tensor copy_of_array(nb::handle data, const std::string& label, std::optional<DType> dtype,
                     std::optional<DType> float_dtype) {
  const nb::object prepared = package_attribute("_arrays", "prepare")(
      data, to_python(label), to_python(dtype), to_python(float_dtype));
  const Borrowed source = borrow_elements(nb::object(prepared[0]), label);
  const nb::object chosen = prepared[1];
  if (!chosen.is_none()) dtype = DType{nb::cast<uint8_t>(chosen.attr("value"))};
  const Tensor& elements = source.elements;
  const LibraryScope scope(elements.numel() >= kLongWork);
  if (source.is_wide_unsigned) {
    const Tensor copy = widened(elements, label);
    return copy.to(dtype.value_or(copy.dtype())).contiguous();
  }
  return !dtype || dtype == elements.dtype() ? elements.clone() : elements.to(*dtype);
}

void mark_as_copy(nb::handle capsule) {
  constexpr uint64_t kIsCopied = 2;
  if (VersionedHead* head = head_of(capsule)) head->flags |= kIsCopied;
}

nb::object share(const Tensor& tensor) {
  detail::refuse_if_tracing("numpy");
  const Tensor x = tensor.detach();
  const std::vector<size_t> shape(x.shape().begin(), x.shape().end());
  // Consumers take a null pointer for a missing array, even when it has no elements.
  alignas(16) static char nothing[16];
  void* data = x.numel() == 0 ? nothing : const_cast<void*>(x.data<const void>());
  const nb::capsule owner = owner_of(x);
  const auto dtype = dlpack_dtype(x.dtype());
  if (x.is_read_only()) {
    return nb::cast(nb::ndarray<nb::array_api, nb::ro>(data, shape.size(), shape.data(), owner,
                                                       x.strides().begin(), dtype));
  }
  return nb::cast(nb::ndarray<nb::array_api>(data, shape.size(), shape.data(), owner,
                                             x.strides().begin(), dtype));
}

}  // namespace tapegrad::python
