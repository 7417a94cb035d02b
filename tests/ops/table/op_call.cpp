#include "tests/ops/table/op_call.h"

#include <cctype>
#include <sstream>

namespace test {

std::string PythonArguments::spell(const Tensor& x) {
  if (!x.defined()) return "None";
  tensors.push_back(x);
  return "x" + std::to_string(tensors.size() - 1);
}

std::string PythonArguments::spell(const tg::Index& item) {
  using enum tg::Index::Kind;
  switch (item.kind()) {
    case Integer: return number(item.integer());
    case Bool: return number(item.integer() != 0);
    case Slice:
      return "slice(" + list(item.slice().start, item.slice().stop, item.slice().step) + ")";
    case NewAxis: return "None";
    case Ellipsis: return "...";
    default: return spell(item.tensor());
  }
}

std::string PythonArguments::spell(const Axes& axes) {
  if (axes.is_all()) return "None";
  return axes.list().size() == 1 ? number(axes.list()[0]) : spell(axes.list());
}

std::string PythonArguments::spell(tg::Size2d size) {
  return spell(Shape{size.height, size.width});
}

std::string PythonArguments::spell(DType dtype) {
  std::string name = tg::dtype_name(dtype);
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
  return "'" + name + "'";
}

std::string PythonArguments::number(const tg::Scalar& value) {
  if (value.dtype() == DType::Bool) return value.to<bool>() ? "True" : "False";
  if (value.dtype() == DType::Int64) return std::to_string(value.to<int64_t>());
  std::ostringstream text;
  text.precision(17);
  if (tg::is_complex(value.dtype())) {
    text << "complex" << value.to<Value>();
  } else {
    text << value.to<double>();
  }
  const bool looks_whole = text.str().find_first_not_of("-0123456789") == std::string::npos;
  return text.str() + (looks_whole ? ".0" : "");
}

}  // namespace test
