#include "io/src/numpy/npy_header.h"

#include <algorithm>
#include <charconv>

#include "io/src/files/text.h"
#include "io/src/numpy/npy_types.h"

namespace tapegrad {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr uint64_t kLargestNpyHeader = 1 << 20;
constexpr size_t kAlignment = 64;

/// Reads a Python literal such as `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
class HeaderParser {
 public:
  HeaderParser(const Source& source, std::string_view text) : source_(source), rest_(text) {}

  NpyHeader parse() {
    std::vector<std::string_view> missing = {"descr", "fortran_order", "shape"};
    sequence("{", "}", [&] {
      const std::string_view key = string();
      if (std::erase(missing, key) == 0) fail("an unknown or repeated key ", in_quotes(key));
      expect(":");
      if (key == "descr") {
        parse_type();
      } else if (key == "shape") {
        sequence("(", ")", [&] { header_.array.sizes.push_back(size()); });
      } else {
        header_.fortran_order = boolean();
      }
    });
    if (!missing.empty()) fail("no key ", in_quotes(missing.front()));
    skip_space();
    if (!rest_.empty()) fail_needing("its end");
    return header_;
  }

 private:
  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    if (!header_.array.refusal.empty()) source_.fail(header_.array.refusal);
    source_.fail("damaged: the header has ", parts...);
  }

  [[noreturn]] void fail_needing(std::string_view needed) const {
    fail(in_quotes(rest_.substr(0, 20)), " where it needs ", needed);
  }

  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail_needing(in_quotes(token));
  }

  /// Items between brackets, with commas between them and perhaps after the last.
  template <class ParseItem>
  void sequence(std::string_view open, std::string_view close, ParseItem parse_item) {
    expect(open);
    while (!accept(close)) {
      parse_item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view string() {
    accept("u");  // Python 2 marked Unicode strings.
    const char quote = accept("'") ? '\'' : (accept("\"") ? '"' : '\0');
    const size_t length = rest_.find(quote);
    if (quote == '\0' || length == std::string_view::npos) fail_needing("a string");
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return text;
  }

  bool boolean() {
    if (accept("True")) return true;
    if (!accept("False")) fail_needing("True or False");
    return false;
  }

  uint64_t size() {
    skip_space();
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) fail_needing("a size");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2 marked long integers.
    return value;
  }

  /// Passes over the rest of a list, whose bracket is open.
  void skip_list() {
    for (int depth = 1; depth > 0;) {
      const size_t next = rest_.find_first_of("[]'\"");
      if (next == std::string_view::npos) fail_needing("']'");
      rest_.remove_prefix(next);
      if (accept("[")) {
        ++depth;
      } else if (accept("]")) {
        --depth;
      } else {
        string();
      }
    }
  }

  void parse_type() {
    StoredArray& array = header_.array;
    if (accept("[")) {
      array.refusal = "it holds a structured array; save each field as its own array";
      return skip_list();
    }
    // NumPy also takes a type with a shape of its own, if that has one element.
    const bool has_shape = accept("(");
    parse_descr(string(), array);
    if (!has_shape) return;
    expect(",");
    if (!accept("1")) sequence("(", ")", [&] { expect("1"); });
    expect(")");
  }

  const Source& source_;
  std::string_view rest_;
  NpyHeader header_;
};

std::string python_tuple(const Shape& shape) {
  const std::string list = join(shape);
  return join("(", list.substr(1, list.size() - 2), shape.ndim() == 1 ? ",)" : ")");
}

}  // namespace

NpyHeader read_npy_header(Source& source) {
  const std::string magic = source.read_up_to(kNpyMagic.size());
  if (magic != kNpyMagic) source.fail_format("a .npy file", magic);
  const std::string version = source.read(2, "the header");
  const int major = static_cast<unsigned char>(version[0]);
  const int minor = static_cast<unsigned char>(version[1]);
  if (major < 1 || major > 3 || minor != 0) {
    source.fail("it has format version ", major, ".", minor, "; 1.0, 2.0 and 3.0 can be read");
  }
  const uint64_t length = from_little_endian(source.read(major == 1 ? 2 : 4, "the header"));
  if (length > kLargestNpyHeader) {
    source.fail("damaged: it claims a header of ", length, " bytes; the limit is ",
                kLargestNpyHeader);
  }
  return HeaderParser(source, source.read(length, "the header")).parse();
}

std::string npy_header_for(const Tensor& x, std::string_view what) {
  const StoredType* type = npy_type(x.dtype());
  if (type == nullptr) {
    fail<DTypeError>(what, " is ", x.dtype(), ", which NumPy lacks; convert it with ",
                     "to(DType::Float32), or use save_safetensors");
  }
  std::string text = join("{'descr': '", element_size(x.dtype()) == 1 ? "|" : "<", type->name,
                          "', 'fortran_order': False, 'shape': ", python_tuple(x.shape()), ", }");
  const std::string start = join(kNpyMagic, to_little_endian(1, 2));  // Version 1.0.
  const size_t unpadded = start.size() + 2 + text.size() + 1;
  text.append((kAlignment - unpadded % kAlignment) % kAlignment, ' ');
  text += '\n';
  return start + to_little_endian(text.size(), 2) + text;
}

}  // namespace tapegrad
