#include "tensor/src/diagnostics/fail.h"

#include <tapegrad/detail/fork_safe_mutex.h>

#include <array>
#include <charconv>
#include <cmath>
#include <mutex>
#include <ostream>
#include <set>

#include "tensor/src/threads/once.h"
#include "tensor/src/threads/thread_state.h"

namespace tapegrad {
namespace {

void append_shortest(std::string& text, double value) {
  if (std::isnan(value)) value = std::abs(value);
  std::array<char, 32> digits{};
  text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
}

}  // namespace

void append(std::string& text, std::string_view part) { text += part; }

void append(std::string& text, const Scalar& number) {
  if (number.dtype() == DType::Bool) {
    text += number.to<bool>() ? "true" : "false";
  } else if (number.dtype() == DType::Int64) {
    text += std::to_string(number.to<int64_t>());
  } else {
    const auto value = number.to<std::complex<double>>();
    append_shortest(text, value.real());
    if (number.dtype() == DType::Float64) return;
    text += value.imag() < 0 ? '-' : '+';
    append_shortest(text, std::abs(value.imag()));
    text += 'j';
  }
}

void append(std::string& text, const Shape& shape) {
  text += '[';
  for (int64_t axis = 0; axis < shape.ndim(); ++axis) {
    if (axis > 0) text += ", ";
    text += std::to_string(shape[axis]);
  }
  text += ']';
}

void append(std::string& text, DType dtype) { text += dtype_name(dtype); }

void append(std::string& text, CallSite site) {
  const bool known = site.file != nullptr && site.line > 0;
  text += known ? join(site.file, ":", site.line) : "an unknown line";
}

std::ostream& operator<<(std::ostream& out, const Scalar& number) { return out << join(number); }
std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << join(shape); }
std::ostream& operator<<(std::ostream& out, DType dtype) { return out << dtype_name(dtype); }

const char* current_op() noexcept {
  return thread_state.op != nullptr ? thread_state.op : "tapegrad";
}

const char* intern(std::string_view text, bool* is_new) {
  auto& texts = once([] { return std::set<std::string, std::less<>>(); });
  static constinit detail::ForkSafeMutex mutex;
  const std::lock_guard lock(mutex);
  auto found = texts.find(text);
  if (is_new != nullptr) *is_new = found == texts.end();
  if (found == texts.end()) found = texts.emplace(text).first;
  return found->c_str();
}

}  // namespace tapegrad
