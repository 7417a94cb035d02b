#pragma once

#include <tapegrad/io.h>

#include <string>
#include <string_view>

namespace tapegrad {

bool is_utf8(std::string_view text);

/// `text` for an error message: valid UTF-8 on one line, whatever bytes it holds.
std::string escaped(std::string_view text);

/// Escaped, in quotes, and cut short if it is long.
std::string in_quotes(std::string_view text);

/// Throws ValueError unless every name is UTF-8 and every tensor is defined.
void check_saveable(const TensorMap& tensors);

}  // namespace tapegrad
