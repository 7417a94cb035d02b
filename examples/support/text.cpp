#include "support/text.h"

#include <iconv.h>
#include <tapegrad/errors.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <memory>
#include <system_error>

namespace example {
namespace {

namespace fs = std::filesystem;
using tapegrad::FileError;

constexpr char32_t kByteOrderMark = 0xFEFF;
constexpr const char* kUtf32 = std::endian::native == std::endian::little ? "UTF-32LE" : "UTF-32BE";

[[noreturn]] void fail_at(const std::string& path, int64_t line, const std::string& fault) {
  throw FileError("'" + path + "', line " + std::to_string(line) + ": " + fault);
}

/// Converts as much of `text` as is valid, and leaves the rest there.
template <class To, class From>
std::basic_string<To> convert(const char* to, const char* from,
                              std::basic_string_view<From>& text) {
  iconv_t converter = iconv_open(to, from);
  if (converter == reinterpret_cast<iconv_t>(-1)) {
    throw std::system_error(errno, std::generic_category(), "iconv_open");
  }
  // A character takes at most four bytes either way.
  std::basic_string<To> result(text.size() * 4 / sizeof(To), 0);
  auto* in = reinterpret_cast<char*>(const_cast<From*>(text.data()));
  auto* out = reinterpret_cast<char*>(result.data());
  size_t in_left = text.size() * sizeof(From);
  size_t out_left = result.size() * sizeof(To);
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  text.remove_prefix(text.size() - in_left / sizeof(From));
  result.resize(result.size() - out_left / sizeof(To));
  return result;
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

}  // namespace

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

std::u32string read_text(const std::string& path) {
  const std::string bytes = read_bytes(path);
  std::string_view rest = std::string_view(bytes).substr(0, bytes.find('\0'));
  std::u32string text;
  char32_t previous = 0;
  for (const char32_t c : convert<char32_t>(kUtf32, "UTF-8", rest)) {
    const bool dropped = c == kByteOrderMark || (c == U'\n' && previous == U'\r');
    if (!dropped) text.push_back(c == U'\r' ? U'\n' : c);
    previous = c;
  }
  if (rest.data() != bytes.data() + bytes.size()) {
    fail_at(path, std::count(text.begin(), text.end(), U'\n') + 1,
            "this is not UTF-8 text; save the file as UTF-8");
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
  std::u32string characters = convert<char32_t>(kUtf32, "UTF-8", bytes);
  return bytes.empty() ? std::optional(std::move(characters)) : std::nullopt;
}

std::string to_utf8(std::u32string_view characters) {
  return convert<char>("UTF-8", kUtf32, characters);
}

Table::Table(std::string path) : path_(std::move(path)), text_(to_utf8(read_text(path_))) {}

bool Table::next(Row& row) {
  row.fields.clear();
  while (row.fields.empty() && position_ < text_.size()) {
    const size_t end = std::min(text_.find('\n', position_), text_.size());
    const std::string_view line = std::string_view(text_).substr(position_, end - position_);
    position_ = end + 1;
    row.line = ++line_;
    row.text = line;
    for (size_t first = line.find_first_not_of(" \t"); first != std::string_view::npos;) {
      const bool quoted = line[first] == '"';
      const size_t last = quoted ? line.find('"', ++first) : line.find_first_of(" \t", first);
      if (quoted && last == std::string_view::npos) fail(row, "a quote is not closed");
      row.fields.push_back(line.substr(first, last - first));
      first = line.find_first_not_of(" \t", quoted ? last + 1 : last);
    }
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

std::optional<int64_t> parse_integer(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  int64_t value = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), value);
  if (parsed.ec != std::errc() || parsed.ptr != text.data() + text.size()) return std::nullopt;
  return value;
}

std::optional<double> parse_number(std::string_view text) {
  // strtod would also take spaces, hexadecimal numbers and words.
  if (text.empty() || text.find_first_not_of("0123456789+-.eE") != text.npos) return std::nullopt;
  const std::string digits(text);
  char* end = nullptr;
  errno = 0;
  const double value = std::strtod(digits.c_str(), &end);
  const bool is_in_range = errno != ERANGE || (value != 0 && std::isfinite(value));
  return *end == '\0' && is_in_range ? std::optional(value) : std::nullopt;
}

std::string in_quotes(std::string_view text) { return std::string("'").append(text) + "'"; }

std::string fixed(double value, int digits) {
  char text[400];
  std::snprintf(text, sizeof(text), "%.*f", digits, value);
  return text;
}

}  // namespace example
