#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace gpt2 {

/// A PCRE2 regular expression over Unicode.
class Pattern {
 public:
  explicit Pattern(const std::string& expression);

  /// An expression that matches just this text.
  static std::string literal(std::string_view text);

  struct Match {
    size_t begin;
    size_t end;
    /// The name of the last `(*MARK:name)` on the way, if any.
    std::string_view mark;
  };

  /// The first match from `start` on that is not empty. `text` must be valid UTF-8.
  std::optional<Match> find(std::string_view text, size_t start) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace gpt2
