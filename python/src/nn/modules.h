#pragma once

#include <tapegrad/nn/module.h>

#include "python/src/binding/from_python.h"

namespace tapegrad::python {

/// A Python module's tensors for the length of one call, read from `Module._tensor_slots()`.
struct FlatModule : nn::Module {};

template <>
inline constexpr const char* kTakes<FlatModule> = "Iterable[tuple[str, bool, Tensor, bool]]";

FlatModule read(Argument argument, As<FlatModule>);

}  // namespace tapegrad::python
