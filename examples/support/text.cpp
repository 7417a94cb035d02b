#include "support/text.h"

#include <tapegrad/errors.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>

namespace example {
namespace {

namespace fs = std::filesystem;
using tapegrad::FileError;

constexpr char32_t kByteOrderMark = 0xFEFF;

[[noreturn]] void fail_at(const std::string& path, int64_t line, const std::string& fault) {
  throw FileError("'" + path + "', line " + std::to_string(line) + ": " + fault);
}

std::string read_bytes(const std::string& path) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"));
  std::string bytes;
  char block[1 << 16];
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    bytes.append(block, std::fread(block, 1, sizeof(block), file.get()));
  }
  if (!file || std::ferror(file.get()) != 0) {
    throw FileError("cannot read '" + path + "': " + std::strerror(errno));
  }
  return bytes;
}

/// Takes one character off the front of `bytes`; nothing if that is not UTF-8.
std::optional<char32_t> take_character(std::string_view& bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  const size_t length = lead < 0x80 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if ((lead & 0xC0) == 0x80 || lead > 0xF4 || length > bytes.size()) return std::nullopt;
  char32_t character = length == 1 ? lead : lead & (0x7FU >> length);
  for (const char byte : bytes.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return std::nullopt;
    character = character << 6 | (byte & 0x3FU);
  }
  constexpr char32_t kSmallestOfLength[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = character >= 0xD800 && character <= 0xDFFF;
  if (character < kSmallestOfLength[length] || character > 0x10FFFF || surrogate) {
    return std::nullopt;
  }
  bytes.remove_prefix(length);
  return character;
}

/// Sorted, since a folder's own order differs between machines.
template <class Iterator>
std::vector<std::string> files_in(const std::string& folder, const std::string& extension) {
  std::error_code error;
  std::vector<std::string> paths;
  for (const auto& entry : Iterator(folder, error)) {
    const bool hidden = entry.path().filename().string().starts_with('.');
    if (!hidden && entry.path().extension() == extension) paths.push_back(entry.path().string());
  }
  if (error) throw FileError("cannot read the folder '" + folder + "': " + error.message());
  std::sort(paths.begin(), paths.end());
  return paths;
}

template <class Number>
std::optional<Number> parse(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number value{};
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), value);
  if (parsed.ec != std::errc() || parsed.ptr != text.data() + text.size()) return std::nullopt;
  return std::isfinite(value) ? std::optional(value) : std::nullopt;
}

}  // namespace

std::u32string read_text(const std::string& path) {
  const std::string bytes = read_bytes(path);
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    fail_at(path, 1, "this is UTF-16; save the file as UTF-8");
  }
  std::u32string text;
  text.reserve(bytes.size());
  for (std::string_view rest = bytes; !rest.empty();) {
    if (rest.starts_with("\r\n")) rest.remove_prefix(1);
    const char32_t character = take_character(rest).value_or(0);
    if (character == 0) {
      fail_at(path, std::count(text.begin(), text.end(), U'\n') + 1,
              "this is not UTF-8 text; save the file as UTF-8");
    }
    if (character != kByteOrderMark) text.push_back(character == U'\r' ? U'\n' : character);
  }
  return text;
}

std::u32string read_text_or_docs(const std::string& path) {
  if (!path.empty()) return read_text(path);
  std::u32string text;
  for (const auto& page : files_in<fs::recursive_directory_iterator>(TAPEGRAD_DOCS_DIR, ".md")) {
    text += read_text(page);
  }
  return text;
}

std::optional<std::u32string> from_utf8(std::string_view bytes) {
  std::u32string characters;
  while (!bytes.empty()) {
    const std::optional<char32_t> character = take_character(bytes);
    if (!character) return std::nullopt;
    characters.push_back(*character);
  }
  return characters;
}

std::string to_utf8(std::u32string_view characters) {
  constexpr char32_t kLeadBits[] = {0, 0xC0, 0xE0, 0xF0};
  std::string bytes;
  for (const char32_t c : characters) {
    int trailing = c < 0x80 ? 0 : c < 0x800 ? 1 : c < 0x10000 ? 2 : 3;
    bytes.push_back(static_cast<char>(kLeadBits[trailing] | c >> (6 * trailing)));
    while (trailing-- > 0) bytes.push_back(static_cast<char>(0x80 | (c >> (6 * trailing) & 0x3F)));
  }
  return bytes;
}

Table::Table(std::string path) : path_(std::move(path)), text_(to_utf8(read_text(path_))) {}

bool Table::next(Row& row) {
  row.fields.clear();
  while (row.fields.empty() && position_ < text_.size()) {
    const size_t end = std::min(text_.find('\n', position_), text_.size());
    const std::string_view line = std::string_view(text_).substr(position_, end - position_);
    for (size_t first = line.find_first_not_of(" \t"); first != std::string_view::npos;) {
      const size_t last = line.find_first_of(" \t", first);
      row.fields.push_back(line.substr(first, last - first));
      first = line.find_first_not_of(" \t", last);
    }
    position_ = end + 1;
    row.line = ++line_;
  }
  return !row.fields.empty();
}

void Table::fail(const Row& row, const std::string& fault) const {
  fail_at(path_, row.line, fault);
}

std::string only_file_in(const std::string& folder, const std::string& extension) {
  const std::vector<std::string> paths = files_in<fs::directory_iterator>(folder, extension);
  if (paths.size() != 1) {
    throw FileError("'" + folder + "' holds " + std::to_string(paths.size()) + " files named *" +
                    extension + "; it needs one");
  }
  return paths.front();
}

bool file_exists(const std::string& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

std::optional<int64_t> parse_integer(std::string_view text) { return parse<int64_t>(text); }

std::optional<double> parse_number(std::string_view text) { return parse<double>(text); }

std::string fixed(double value, int digits) {
  char text[400];
  std::snprintf(text, sizeof(text), "%.*f", digits, value);
  return text;
}

}  // namespace example
