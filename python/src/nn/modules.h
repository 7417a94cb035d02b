#pragma once

#include <tapegrad/nn/module.h>

#include <map>
#include <memory>
#include <string>

#include "python/src/binding/from_python.h"
#include "python/src/binding/to_python.h"

namespace tapegrad::python {

/// The C++ side of a Python module: a built-in layer, or a tree that mirrors a user's module.
struct NativeModule {
  std::shared_ptr<nn::Module> module;
  /// The layer's parameters and buffers that may be replaced.
  std::map<std::string, Tensor*> slots = {};
};

template <>
inline constexpr const char* kTakes<NativeModule> = "NativeModule";
template <>
inline constexpr const char* kGives<NativeModule> = "NativeModule";

NativeModule& read(Argument argument, As<NativeModule>);
nb::object to_python(NativeModule native);

}  // namespace tapegrad::python
