#pragma once

#include <tapegrad/errors.h>

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "python/src/binding/interpreter.h"

namespace tapegrad::python {

/// On fewer elements than this, releasing the GIL would cost more than the op.
inline constexpr int64_t kLongWork = 32768;

struct Call;

/// A bound function, with its C++ type erased.
struct Function {
  std::string name = {};
  std::vector<std::string> parameters = {};
  void (*target)() = nullptr;
  /// Converts the arguments, calls `target` and converts its result.
  nb::object (*invoke)(Call&) = nullptr;
  /// Writes to its first argument, and returns that very object.
  bool in_place = false;
  /// Answers NotImplemented to a second argument of a foreign type.
  bool is_operator = false;
  /// Takes its two arguments the other way round, as `__rsub__` does.
  bool reflected = false;
  /// Releases the GIL whatever the arguments.
  bool is_long = false;
  /// For each alias, which comes after the parameters: the position that it stands for.
  std::vector<size_t> aliased = {};
};

/// One call from Python.
struct Call {
  const Function& function;
  std::span<const nb::handle> arguments;
  /// The product of the arguments' sizes: a bound on the work, broadcasting included.
  double work = 1;
  /// Python's floats become Float64, since they will or may be cast to that.
  bool reads_doubles = false;

  bool is_long() const { return function.is_long || work >= kLongWork; }
};

/// An argument, or an item inside one, on its way to C++.
struct Argument {
  Call& call;
  size_t position;
  nb::handle value;

  Argument item(nb::handle inner) const { return {call, position, inner}; }
  /// "op: parameter", to start an error with.
  std::string label() const;
  /// Throws DTypeError: the value has the wrong type.
  [[noreturn]] void refuse(const char* needed) const;
};

}  // namespace tapegrad::python
