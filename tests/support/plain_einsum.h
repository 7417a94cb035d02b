#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tests/support/array.h"

namespace test {

/// NumPy's einsum as one loop over every label, with the first operand's dtype. Nothing if NumPy
/// would refuse the call.
std::optional<Array> plain_einsum(const std::string& subscripts, const std::vector<Array>& in);

}  // namespace test
