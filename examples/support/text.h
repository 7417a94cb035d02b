#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Reading and writing text. A fault is a tapegrad::FileError that names the file and the line.
namespace example {

std::string read_bytes(const std::string& path);

/// The characters of a UTF-8 file, without byte order marks, and with '\n' for each line's end.
std::u32string read_text(const std::string& path);

/// The same, or the text of tapegrad's own docs if `path` is empty.
std::u32string read_text_or_docs(const std::string& path);

/// Nothing if `bytes` is not UTF-8.
std::optional<std::u32string> from_utf8(std::string_view bytes);
std::string to_utf8(std::u32string_view characters);

struct Row {
  /// Counted from 1.
  int64_t line;
  std::string_view text;
  std::vector<std::string_view> fields;
};

/// The lines of a file that are not blank, cut at the spaces and tabs outside double quotes.
class Table {
 public:
  explicit Table(std::string path);

  /// Reads the next row, whose fields live as long as the table. False at the end.
  bool next(Row& row);

  [[noreturn]] void fail(const Row& row, const std::string& fault) const;

 private:
  std::string path_;
  std::string text_;
  size_t position_ = 0;
  int64_t line_ = 0;
};

/// The path of the only file in `folder` with this extension, such as ".txt".
std::string only_file_in(const std::string& folder, const std::string& extension);

bool file_exists(const std::string& path);

/// Nothing unless the whole text is one finite number.
std::optional<int64_t> parse_integer(std::string_view text);
std::optional<double> parse_number(std::string_view text);

std::string in_quotes(std::string_view text);

/// With this many digits after the point.
std::string fixed(double value, int digits);

}  // namespace example
