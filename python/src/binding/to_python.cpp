#include "python/src/binding/to_python.h"

#include <utility>

namespace tapegrad::python {

nb::object to_python(bool value) { return nb::bool_(value); }

nb::object to_python(int64_t value) { return nb::int_(value); }

nb::object to_python(double value) { return nb::float_(value); }

nb::object to_python(const std::string& text) {
  const auto length = static_cast<Py_ssize_t>(text.size());
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), length, "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal(decoded);
}

nb::object to_python(DType dtype) {
  // Guarded by the GIL alone: Python code may pass it on while a local static's guard is held.
  static constinit PyObject* members = nullptr;
  if (members == nullptr)
    members = nb::tuple(package_attribute("_dtypes", "DType")).release().ptr();
  return nb::borrow(PyTuple_GetItem(members, static_cast<Py_ssize_t>(dtype)));
}

nb::object to_python(const Shape& shape) {
  nb::list sizes;
  for (const int64_t size : shape) sizes.append(size);
  return nb::tuple(sizes);
}

nb::object to_python(Tensor x) {
  if (!x.defined()) return nb::none();
  static const nb::handle type = nb::type<Tensor>();
  nb::object object = nb::inst_alloc(type);
  new (nb::inst_ptr<Tensor>(object)) Tensor(std::move(x));
  nb::inst_mark_ready(object);
  return object;
}

nb::object to_python(const std::vector<Tensor>& tensors) {
  nb::list list;
  for (const Tensor& x : tensors) list.append(to_python(x));
  return list;
}

nb::object to_python(const TensorMap& tensors) {
  nb::dict dictionary;
  for (const auto& [name, x] : tensors) dictionary[to_python(name)] = to_python(x);
  return dictionary;
}

nb::object to_python(const TensorTuple& tuple) {
  return package_attribute("_results", tuple.type)(*to_python(tuple.fields));
}

nb::object to_python(const nn::LoadResult& result) {
  const auto list_of = [](const std::vector<std::string>& names) {
    nb::list list;
    for (const std::string& name : names) list.append(to_python(name));
    return list;
  };
  return package_attribute("_results", "LoadResult")(list_of(result.missing),
                                                     list_of(result.unexpected));
}

}  // namespace tapegrad::python
