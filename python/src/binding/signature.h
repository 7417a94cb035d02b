#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tapegrad::python {

/// A function's Python signature, which gives its keywords, its defaults and its stub.
struct Signature {
  struct Parameter {
    std::string name;
    std::string type;
    /// The default as a Python expression, or empty.
    std::string default_value;
    /// For an alias, the position of the parameter that it stands for.
    std::optional<size_t> alias_of = std::nullopt;
  };

  std::string name;
  std::vector<Parameter> parameters;
  std::string result;

  /// Reads "name(a, b: T = 1) -> R". Annotations left out are those of `takes` and `gives`.
  /// An optional `axes` or `keepdim` gets NumPy's name for it as an alias.
  static Signature parse(std::string_view text, const char* const* takes, const char* gives);

  /// "def name(…) -> R", fully annotated.
  std::string text(bool as_method, bool in_place) const;
};

}  // namespace tapegrad::python
