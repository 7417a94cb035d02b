// Internal interface, open to all higher layers.
#pragma once

#include <tapegrad/call_site.h>
#include <tapegrad/errors.h>
#include <tapegrad/scalar.h>
#include <tapegrad/shape.h>

#include <string>
#include <string_view>

namespace tapegrad {

void append(std::string& text, std::string_view part);
void append(std::string& text, const Scalar& number);
void append(std::string& text, const Shape& shape);
void append(std::string& text, DType dtype);
void append(std::string& text, CallSite site);

/// Joins strings, numbers, shapes, dtypes and call sites.
template <class... Parts>
std::string join(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

/// The name of the running op, or "tapegrad" outside any.
const char* current_op() noexcept;

/// Throws `ErrorType("op: parts…")`. Say what was given and what is needed.
template <class ErrorType, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw ErrorType(join(current_op(), ": ", parts...));
}

/// A copy of `text` that lives as long as the program; equal texts share one.
const char* intern(std::string_view text, bool* is_new = nullptr);

}  // namespace tapegrad
