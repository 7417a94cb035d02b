#include "gpt2/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <cctype>
#include <new>
#include <stdexcept>

namespace gpt2 {
namespace {

[[noreturn]] void fail_with_pcre2(int error) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(error, message, sizeof(message));
  throw std::runtime_error(std::string("PCRE2: ") + reinterpret_cast<const char*>(message));
}

PCRE2_SPTR code_units(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

}  // namespace

Pattern::Pattern(const std::string& expression) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(code_units(expression), expression.size(), PCRE2_UTF | PCRE2_UCP,
                            &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_) fail_with_pcre2(error);
}

std::string Pattern::literal(std::string_view text) {
  std::string expression;
  for (const char c : text) {
    if (std::ispunct(static_cast<unsigned char>(c)) != 0) expression += '\\';
    expression += c;
  }
  return expression;
}

std::optional<Pattern::Match> Pattern::find(std::string_view text, size_t start) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!data) throw std::bad_alloc();
  // Checking the UTF-8 at each call would take time in the square of the length.
  const int status = pcre2_match(code_.get(), code_units(text), text.size(), start,
                                 PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, data.get(), nullptr);
  if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (status < 0) fail_with_pcre2(status);
  const PCRE2_SIZE* range = pcre2_get_ovector_pointer(data.get());
  const auto* mark = reinterpret_cast<const char*>(pcre2_get_mark(data.get()));
  return Match{range[0], range[1], mark != nullptr ? mark : ""};
}

}  // namespace gpt2
