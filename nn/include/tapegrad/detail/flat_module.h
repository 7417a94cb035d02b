#pragma once

#include <tapegrad/nn/module.h>

#include <string>

// For a module tree that is kept in another language.
namespace tapegrad::detail {

/// Adds x to `module` as it is: the name may be dotted, and a frozen parameter stays frozen.
void add_flat_tensor(nn::Module& module, std::string name, bool is_parameter, bool is_saved,
                     const Tensor& x);

/// Equal for all handles to one tensor, which is what it means for two weights to be tied.
const void* tensor_id(const Tensor& x);

}  // namespace tapegrad::detail
