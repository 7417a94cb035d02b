#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "gpt2/pattern.h"

namespace gpt2 {

/// GPT-2's byte-level pair encoding.
class Tokenizer {
 public:
  /// Reads tokenizer.json, or else vocab.json and merges.txt. Ids must be below `vocabulary`.
  Tokenizer(const std::string& folder, int64_t vocabulary);

  /// `text` must be valid UTF-8.
  std::vector<int64_t> encode(std::string_view text) const;

  /// A token may hold only some of a character's bytes. An id without a token has none.
  std::string bytes_of(int64_t id) const;

 private:
  struct Merge {
    size_t rank;
    int64_t result;
  };

  void read_whole_file(const nlohmann::json& file);
  void read_separate_files(const std::string& folder);
  void add_vocabulary(const nlohmann::json& ids);
  void add_merge(const std::string& left, const std::string& right);
  /// Both tokens on one line.
  void add_merge(const std::string& line);
  /// Tokens such as <|endoftext|>, which are found whole before any other.
  void add_whole_tokens(std::vector<nlohmann::json> tokens);
  void add_first_tokens(const nlohmann::json& processor);
  int64_t checked_id(const std::string& token, const nlohmann::json& id) const;
  int64_t id_of(const std::string& token) const;

  void encode_words(std::string text, std::vector<int64_t>& ids) const;
  void encode_word(std::string_view word, std::vector<int64_t>& ids) const;

  int64_t vocabulary_;
  /// By the files' spelling, which has a printable character for each byte.
  std::unordered_map<std::string, int64_t> ids_;
  std::unordered_map<int64_t, std::string> bytes_;
  std::array<int64_t, 256> byte_ids_ = {};
  std::map<std::pair<int64_t, int64_t>, Merge> merges_;
  size_t merge_count_ = 0;
  std::optional<Pattern> whole_tokens_;
  /// The whole tokens that swallow the white space before them.
  std::set<int64_t> strip_before_;
  /// What every text starts with.
  std::vector<int64_t> first_ids_;
  bool adds_first_space_ = false;
};

/// With U+FFFD for whatever is not UTF-8.
std::string as_text(const std::string& bytes);

}  // namespace gpt2
