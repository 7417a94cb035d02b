#pragma once

// How a row calls its op. The arguments are written once, and serve C++, Python and the peers:
//
//   OP(var, in[0], Axes{0, -1}, OPTION(ddof, 1) + OPTION(keepdim, true))
//
// runs `tg::var(in[0], {0, -1}, {.ddof = 1, .keepdim = true})`, and is spelled for Python as
// `var(x0, (0, -1), ddof=1, keepdim=True)`. Name the type of a braced list, as above.

#include <tapegrad/convolution.h>
#include <tapegrad/indexing.h>
#include <tapegrad/tensor.h>

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tests/support/array.h"

namespace test {

using tg::Axes;
using Tensors = std::vector<Tensor>;

/// Lets a call or a reference return one result, a vector of them, or a struct of them.
template <class T>
struct Results {
  Results(T only) : list{std::move(only)} {}
  Results(std::vector<T> several) : list(std::move(several)) {}
  template <class Struct, std::enable_if_t<std::is_aggregate_v<Struct>, int> = 0>
  Results(const Struct& fields) {
    if constexpr (sizeof(Struct) == 2 * sizeof(T)) {
      const auto& [a, b] = fields;
      list = {a, b};
    } else if constexpr (sizeof(Struct) == 3 * sizeof(T)) {
      const auto& [a, b, c] = fields;
      list = {a, b, c};
    } else {
      const auto& [a, b, c, d] = fields;
      list = {a, b, c, d};
    }
  }

  std::vector<T> list;
};

using Call = std::function<Results<Tensor>(const Tensors& in)>;

/// Python's names for an enumeration, in order. A family's rows specialise it.
template <class Enum>
inline constexpr auto kEnumNames = nullptr;
template <>
inline constexpr auto kEnumNames<tg::Reduce> =
    std::array{"assign", "add", "mul", "mean", "amin", "amax"};

/// Spells arguments as Python source, in which the tensors are x0, x1 and so on.
class PythonArguments {
 public:
  template <class... Values>
  std::string list(const Values&... values) {
    std::string text;
    ((text += (text.empty() ? "" : ", ") + spell(values)), ...);
    return text;
  }

  /// In the order of their names.
  Tensors tensors;

 private:
  std::string spell(const Tensor& x);
  std::string spell(const tg::Index& item);
  std::string spell(const Axes& axes);
  std::string spell(tg::Size2d size);
  static std::string spell(DType dtype);
  static std::string spell(std::nullopt_t) { return "None"; }
  static std::string number(const tg::Scalar& value);

  template <class T>
  std::string spell(const std::optional<T>& value) {
    return value ? spell(*value) : "None";
  }

  template <class T>
  std::string spell(const T& value) {
    if constexpr (std::is_enum_v<T>) {
      return std::string("'") + kEnumNames<T>[static_cast<size_t>(value)] + "'";
    } else if constexpr (std::is_convertible_v<T, tg::Scalar>) {
      return number(value);
    } else if constexpr (requires { value.keywords(*this); }) {
      return value.keywords(*this);
    } else if constexpr (requires { value.begin(); }) {
      std::string items;
      for (const auto& item : value) items += (items.empty() ? "" : ", ") + spell(item);
      return "(" + items + (value.size() == 1 ? ",)" : ")");
    } else {
      const auto& [first, second] = value;
      return "(" + list(first, second) + ")";
    }
  }
};

/// Some fields of whichever options struct it is passed as.
template <class Fill>
struct Options {
  Fill fill;
  std::function<std::string(PythonArguments&)> keywords;

  template <class Struct, std::enable_if_t<std::is_aggregate_v<Struct>, int> = 0>
  operator Struct() const {
    Struct options;
    fill(options);
    return options;
  }
};

template <class Value, class Assign>
auto option(const char* name, const Value& value, Assign assign) {
  const auto fill = [=](auto& options) { assign(options, value); };
  return Options<decltype(fill)>{
      fill, [=](PythonArguments& python) { return std::string(name) + "=" + python.list(value); }};
}

template <class A, class B>
auto operator+(const Options<A>& a, const Options<B>& b) {
  const auto fill = [=](auto& options) { a.fill(options), b.fill(options); };
  return Options<decltype(fill)>{fill, [=](PythonArguments& python) { return python.list(a, b); }};
}

struct OpCall {
  std::string name;
  Call run;
  std::function<std::string(PythonArguments&, const Tensors& in)> spell;
};

}  // namespace test

/// A Call that returns an expression in the operands `in`, and captures by value.
#define CALL(...) [=]([[maybe_unused]] const ::test::Tensors& in) { return __VA_ARGS__; }

/// A call of the public function `name`.
#define OP(name, ...) OP_AS(name, CALL(tg::name(__VA_ARGS__)), __VA_ARGS__)

/// The same for what C++ spells otherwise, such as an operator or a member.
#define OP_AS(name, call, ...)                                                       \
  ::test::OpCall {                                                                   \
    (#name), call, [=](::test::PythonArguments& python, const ::test::Tensors& in) { \
      return python.list(__VA_ARGS__);                                               \
    }                                                                                \
  }

#define OPTION(field, ...)            \
  ::test::option(#field, __VA_ARGS__, \
                 [](auto& options, const auto& value) { options.field = value; })
