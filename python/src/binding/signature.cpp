#include "python/src/binding/signature.h"

#include <stdexcept>
#include <utility>

namespace tapegrad::python {
namespace {

std::string trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return std::string(text);
}

/// Cuts `text` at the first `separator` outside square brackets, and returns what came before.
std::string_view take_until(std::string_view& text, char separator) {
  size_t end = 0;
  for (int depth = 0; end < text.size() && (depth > 0 || text[end] != separator); ++end) {
    depth += static_cast<int>(text[end] == '[') - static_cast<int>(text[end] == ']');
  }
  const std::string_view head = text.substr(0, end);
  text.remove_prefix(end < text.size() ? end + 1 : end);
  return head;
}

void add_aliases(std::vector<Signature::Parameter>& parameters) {
  for (size_t position = 0; position < parameters.size(); ++position) {
    const Signature::Parameter parameter = parameters[position];
    if (parameter.name == "axes" && parameter.default_value == "None") {
      parameters.push_back({"axis", parameter.type, "None", position});
    } else if (parameter.name == "keepdim") {
      parameters.push_back({"keepdims", "bool | None", "None", position});
    }
  }
}

}  // namespace

Signature Signature::parse(std::string_view text, const char* const* takes, const char* gives) {
  Signature signature;
  signature.name = take_until(text, '(');
  std::string_view list = take_until(text, ')');
  take_until(text, '>');
  signature.result = text.empty() ? gives : trimmed(text);

  for (; !list.empty(); ++takes) {
    if (*takes == nullptr) throw std::logic_error(signature.name + " has too many names");
    std::string_view default_value = take_until(list, ',');
    std::string_view type = take_until(default_value, '=');
    Parameter& parameter = signature.parameters.emplace_back();
    parameter.name = trimmed(take_until(type, ':'));
    parameter.type = type.empty() ? *takes : trimmed(type);
    parameter.default_value = trimmed(default_value);
    if (parameter.default_value == "None" && !parameter.type.ends_with("None")) {
      parameter.type += " | None";
    }
  }
  add_aliases(signature.parameters);
  return signature;
}

std::string Signature::text(bool as_method, bool in_place) const {
  std::string text = "def " + name + "(";
  bool in_aliases = false;
  for (const Parameter& parameter : parameters) {
    const bool first = &parameter == parameters.data();
    if (!first) text += ", ";
    if (parameter.alias_of && !std::exchange(in_aliases, true)) text += "*, ";
    if (first && as_method) {
      text += "self";
    } else {
      text += parameter.name + ": " + (first && in_place ? "Tensor" : parameter.type);
      if (!parameter.default_value.empty()) text += " = " + parameter.default_value;
    }
  }
  return text + ") -> " + result;
}

}  // namespace tapegrad::python
