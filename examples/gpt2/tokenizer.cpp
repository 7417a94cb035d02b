#include "gpt2/tokenizer.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <sstream>
#include <stdexcept>

#include "gpt2/json_file.h"
#include "support/text.h"

namespace gpt2 {
namespace {

constexpr const char* kEndOfText = "<|endoftext|>";

/// Unicode's white space, for a character class. PCRE2's \s has U+180E too.
const std::string kSpace = R"(\t-\r\x{85}\p{Z})";

const std::string kWordCharacter = R"([\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\x{200c}\x{200d}])";
const std::string kNotAfterWord = "(?<!" + kWordCharacter + ")";
const std::string kNotBeforeWord = "(?!" + kWordCharacter + ")";

std::string_view without_last_spaces(std::string_view text) {
  static const Pattern kLastSpaces("[" + kSpace + R"(]++(*SKIP)\z)");
  const auto spaces = kLastSpaces.find(text, 0);
  return spaces ? text.substr(0, spaces->begin) : text;
}

const Pattern& word_pattern() {
  static const Pattern kWord(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}++| ?\p{N}++| ?[^\p{L}\p{N})" +
                             kSpace + "]++|[" + kSpace + "]+(?![^" + kSpace + "])|[" + kSpace +
                             "]+");
  return kWord;
}

/// The character that stands for each byte: itself if it prints, else the next one from U+0100.
std::u32string byte_spellings() {
  std::u32string spellings;
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool prints = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    spellings += prints ? byte : spare++;
  }
  return spellings;
}

}  // namespace

Tokenizer::Tokenizer(const std::string& folder, int64_t vocabulary) : vocabulary_(vocabulary) {
  const std::string whole = folder + "/tokenizer.json";
  if (example::file_exists(whole)) {
    with_json(whole, [&](const Json& file) { read_whole_file(file); });
  } else if (example::file_exists(folder + "/vocab.json")) {
    read_separate_files(folder);
  } else {
    throw tapegrad::FileError("'" + folder + "' has neither tokenizer.json nor vocab.json");
  }
}

void Tokenizer::read_whole_file(const Json& file) {
  const Json& model = file.at("model");
  const Json splitter = field(file, "pre_tokenizer", Json::object());
  if (field<std::string>(model, "type", "BPE") != "BPE" || field(model, "ignore_merges", false) ||
      field<std::string>(splitter, "type", "") != "ByteLevel" ||
      !field(splitter, "use_regex", true) || !field(file, "normalizer", Json()).is_null()) {
    throw std::runtime_error("it is not GPT-2's kind: byte-level BPE, without a normalizer");
  }
  adds_first_space_ = field(splitter, "add_prefix_space", false);
  add_vocabulary(model.at("vocab"));
  for (const Json& merge : model.at("merges")) {
    merge.is_string() ? add_merge(merge) : add_merge(merge.at(0), merge.at(1));
  }
  add_whole_tokens(field(file, "added_tokens", std::vector<Json>()));
  add_first_tokens(field(file, "post_processor", Json::object()));
}

void Tokenizer::read_separate_files(const std::string& folder) {
  with_json(folder + "/vocab.json", [&](const Json& ids) { add_vocabulary(ids); });

  const std::string path = folder + "/merges.txt";
  std::istringstream lines(example::to_utf8(example::read_text(path)));
  int64_t number = 1;
  try {
    for (std::string line; std::getline(lines, line); ++number) {
      if (!line.empty() && !line.starts_with("#version")) add_merge(line);
    }
    if (merges_.empty() && ids_.size() > 257) throw std::runtime_error("there are no merges");
  } catch (const std::runtime_error& error) {
    throw tapegrad::FileError("'" + path + "', line " + std::to_string(number) + ": " +
                              error.what());
  }

  if (const std::string settings = folder + "/tokenizer_config.json";
      example::file_exists(settings)) {
    with_json(settings, [&](const Json& file) {
      adds_first_space_ = field(file, "add_prefix_space", false);
      if (field(file, "add_bos_token", false)) first_ids_ = {id_of(kEndOfText)};
    });
  }

  std::vector<Json> tokens;
  if (const auto end = ids_.find(kEndOfText); end != ids_.end()) {
    tokens.push_back({{"content", end->first}, {"id", end->second}});
  }
  const std::string added = folder + "/added_tokens.json";
  if (!example::file_exists(added)) return add_whole_tokens(tokens);
  with_json(added, [&](const Json& ids) {
    for (const auto& [token, id] : ids.items()) tokens.push_back({{"content", token}, {"id", id}});
    add_whole_tokens(tokens);
  });
}

void Tokenizer::add_vocabulary(const Json& ids) {
  const std::u32string spellings = byte_spellings();
  for (const auto& [token, value] : ids.items()) {
    const int64_t id = ids_[token] = checked_id(token, value);
    std::string& bytes = bytes_[id];
    for (const char32_t character : example::from_utf8(token).value_or(U"")) {
      const size_t byte = spellings.find(character);
      bytes +=
          byte < 256 ? std::string(1, static_cast<char>(byte)) : example::to_utf8({&character, 1});
    }
  }
  for (size_t byte = 0; byte < 256; ++byte) {
    byte_ids_[byte] = id_of(example::to_utf8(spellings.substr(byte, 1)));
  }
}

void Tokenizer::add_merge(const std::string& left, const std::string& right) {
  merges_[{id_of(left), id_of(right)}] = {merge_count_++, id_of(left + right)};
}

void Tokenizer::add_merge(const std::string& line) {
  std::istringstream words(line);
  std::string left, right, more;
  if (!(words >> left >> right) || words >> more) {
    throw std::runtime_error("the merge " + example::in_quotes(line) + " is not two tokens");
  }
  add_merge(left, right);
}

void Tokenizer::add_whole_tokens(std::vector<Json> tokens) {
  const auto text_of = [](const Json& token) { return token.at("content").get<std::string>(); };
  // Of several that start at one place, the longest counts.
  std::ranges::sort(tokens, std::greater(), [&](const Json& one) { return text_of(one).size(); });
  std::string expression;
  for (const Json& token : tokens) {
    const int64_t id = checked_id(text_of(token), token.at("id"));
    bytes_[id] = text_of(token);
    std::string choice = Pattern::literal(text_of(token));
    if (field(token, "single_word", false)) choice.insert(0, kNotAfterWord).append(kNotBeforeWord);
    if (field(token, "lstrip", false)) strip_before_.insert(id);
    if (field(token, "rstrip", false)) choice += "[" + kSpace + "]*";
    expression += (expression.empty() ? "" : "|") + choice + "(*MARK:" + std::to_string(id) + ")";
  }
  if (!tokens.empty()) whole_tokens_.emplace(expression);
}

void Tokenizer::add_first_tokens(const Json& processor) {
  const auto type = field<std::string>(processor, "type", "ByteLevel");
  if (type == "Sequence") {
    for (const Json& part : processor.at("processors")) add_first_tokens(part);
  } else if (type == "TemplateProcessing" &&
             processor.at("single").at(processor["single"].size() - 1).contains("Sequence")) {
    for (const Json& piece : processor.at("single")) {
      if (!piece.contains("SpecialToken")) continue;
      const std::string token = piece["SpecialToken"].at("id");
      for (const Json& id : processor.at("special_tokens").at(token).at("ids")) {
        first_ids_.push_back(checked_id(token, id));
      }
    }
  } else if (type != "ByteLevel") {
    throw std::runtime_error("its post_processor ends each text, so that none could be continued");
  }
}

int64_t Tokenizer::checked_id(const std::string& token, const Json& id) const {
  if (id.is_number_integer() && id >= 0 && id < vocabulary_) return id;
  throw std::runtime_error("the id of " + example::in_quotes(token) + " is not one of the " +
                           std::to_string(vocabulary_) + " that config.json gives the model");
}

int64_t Tokenizer::id_of(const std::string& token) const {
  const auto found = ids_.find(token);
  if (found != ids_.end()) return found->second;
  throw std::runtime_error("the vocabulary lacks the token " + example::in_quotes(token));
}

std::vector<int64_t> Tokenizer::encode(std::string_view text) const {
  std::vector<int64_t> ids = first_ids_;
  size_t done = 0;
  while (const auto whole = whole_tokens_ ? whole_tokens_->find(text, done) : std::nullopt) {
    const int64_t id = std::stoll(std::string(whole->mark));
    const std::string_view before = text.substr(done, whole->begin - done);
    encode_words(std::string(strip_before_.contains(id) ? without_last_spaces(before) : before),
                 ids);
    ids.push_back(id);
    done = whole->end;
  }
  encode_words(std::string(text.substr(done)), ids);
  return ids;
}

void Tokenizer::encode_words(std::string text, std::vector<int64_t>& ids) const {
  if (adds_first_space_ && !text.empty() && !text.starts_with(' ')) text.insert(0, 1, ' ');
  for (auto word = word_pattern().find(text, 0); word;
       word = word_pattern().find(text, word->end)) {
    encode_word(std::string_view(text).substr(word->begin, word->end - word->begin), ids);
  }
}

/// Merges the pair of the lowest rank, the leftmost first, until none is left. A queue keeps that
/// quick in a script without spaces, whose words are long.
void Tokenizer::encode_word(std::string_view word, std::vector<int64_t>& ids) const {
  constexpr int64_t kMerged = -1;
  struct Piece {
    int64_t id;
    int64_t before;
    int64_t after;
  };
  const auto count = std::ssize(word);
  std::vector<Piece> pieces;
  for (int64_t i = 0; i < count; ++i) {
    pieces.push_back({byte_ids_[static_cast<unsigned char>(word[i])], i - 1, i + 1});
  }
  const auto merge_at = [&](int64_t i) -> const Merge* {
    if (i < 0 || pieces[i].after == count) return nullptr;
    const auto found = merges_.find({pieces[i].id, pieces[pieces[i].after].id});
    return found != merges_.end() ? &found->second : nullptr;
  };
  using RankAndPlace = std::pair<size_t, int64_t>;
  std::priority_queue<RankAndPlace, std::vector<RankAndPlace>, std::greater<>> queue;
  const auto offer = [&](int64_t i) {
    if (const Merge* merge = merge_at(i)) queue.emplace(merge->rank, i);
  };
  for (int64_t i = 0; i < count; ++i) offer(i);
  while (!queue.empty()) {
    const auto [rank, i] = queue.top();
    queue.pop();
    const Merge* merge = merge_at(i);
    if (merge == nullptr || merge->rank != rank) continue;
    Piece& right = pieces[pieces[i].after];
    pieces[i] = {merge->result, pieces[i].before, right.after};
    if (right.after < count) pieces[right.after].before = i;
    right.id = kMerged;
    offer(pieces[i].before);
    offer(i);
  }
  for (int64_t i = 0; i < count; i = pieces[i].after) ids.push_back(pieces[i].id);
}

std::string Tokenizer::bytes_of(int64_t id) const {
  const auto found = bytes_.find(id);
  return found != bytes_.end() ? found->second : "";
}

std::string as_text(const std::string& bytes) {
  return Json::parse(Json(bytes).dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace gpt2
