#include "io/src/files/text.h"

#include <algorithm>

#include "tensor/src/diagnostics/fail.h"

namespace tapegrad {
namespace {

/// The length of the character that starts `text`, or 0 if it is not well-formed UTF-8.
size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return 1;
  const size_t length = lead < 0xE0 ? 2 : (lead < 0xF0 ? 3 : 4);
  if (lead < 0xC0 || lead > 0xF4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7FU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = (code << 6) | (byte & 0x3F);
  }
  const uint32_t least = length == 2 ? 0x80 : (length == 3 ? 0x800 : 0x10000);
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= least && code <= 0x10FFFF && !surrogate ? length : 0;
}

}  // namespace

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const size_t length = character_length(text);
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string escaped(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string result;
  while (!text.empty()) {
    const auto lead = static_cast<unsigned char>(text[0]);
    const size_t length = character_length(text);
    if (length == 0 || lead < 0x20 || lead == 0x7F) {
      result += {'\\', 'x', kDigits[lead / 16], kDigits[lead % 16]};
    } else {
      result += text.substr(0, length);
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string in_quotes(std::string_view text) {
  constexpr size_t kLongest = 200;
  return join("'", escaped(text.substr(0, kLongest)), text.size() > kLongest ? "...'" : "'");
}

void check_saveable(const TensorMap& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (!is_utf8(name)) fail<ValueError>("the name ", in_quotes(name), " is not UTF-8; rename it");
    if (!tensor.defined()) {
      fail<ValueError>("the tensor ", in_quotes(name), " is undefined; assign it or leave it out");
    }
  }
}

}  // namespace tapegrad
