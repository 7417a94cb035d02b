#pragma once

#include <tapegrad/tensor.h>

#include <optional>
#include <string>

namespace tapegrad::detail {

/// How two tensors differ, or nothing if they have one shape and dtype and are everywhere within
/// `atol + rtol * |expected|`. A tolerance that is not given follows the dtype. NaN equals NaN, and
/// an infinity only itself.
std::string mismatch(const Tensor& actual, const Tensor& expected, std::optional<double> rtol,
                     std::optional<double> atol);

}  // namespace tapegrad::detail
