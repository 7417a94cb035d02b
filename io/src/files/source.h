#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "io/src/files/file.h"

namespace tapegrad {

/// Deflate cannot expand its input by more than this.
inline constexpr uint64_t kMostDeflateRatio = 1032;

/// Bytes that are read once, from the start: a file, a gzip stream or a member of an archive.
class Source {
 public:
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    fail_file(label_, parts...);
  }
  /// Says that the file is not `format`, and what it looks like if `start` gives that away.
  [[noreturn]] void fail_format(std::string_view format, std::string_view start) const;

  /// Whether the size is known exactly, so that `check_holds` guarantees the bytes. Otherwise it
  /// has only an upper bound.
  bool has_proven_size() const noexcept { return proven_; }
  /// Throws if it is already known that fewer than `count` bytes are left for `part`.
  void check_holds(uint64_t count, std::string_view part) const;

  /// Reads exactly `count` bytes of `part`, or throws.
  void read(std::byte* to, uint64_t count, std::string_view part);
  std::string read(uint64_t count, std::string_view part);
  /// Reads a few bytes; fewer than `count` only at the end.
  std::string read_up_to(size_t count);
  /// Throws if anything is left. This is also when checksums are compared.
  void expect_end();
  /// Reads to the end, for the sake of the checksum.
  void skip_rest();

  const std::string& label() const noexcept { return label_; }
  /// How many bytes were read.
  uint64_t position() const noexcept { return position_; }

 protected:
  explicit Source(std::string label) : label_(std::move(label)) {}

  void limit_size(uint64_t most, bool proven) noexcept;

 private:
  /// Reads between 1 and `count` bytes, or none at the end. `count` is at most 2^30.
  virtual size_t read_some(std::byte* to, size_t count) = 0;
  uint64_t fill(std::byte* to, uint64_t count);

  std::string label_;
  uint64_t position_ = 0;
  uint64_t most_ = UINT64_MAX;
  bool proven_ = false;
};

/// A file from `start` on. Several may read one file at once. A pipe just goes on where it is.
class FileSource final : public Source {
 public:
  explicit FileSource(const InputFile& file, uint64_t start = 0);

 private:
  size_t read_some(std::byte* to, size_t count) override;

  const InputFile& file_;
  uint64_t offset_;
};

/// Whether a file's first bytes may be those of a JSON object. A safetensors file has a NUL among
/// its first eight.
bool starts_like_json(std::string_view start);

/// The unsigned integer that up to eight little-endian bytes encode, and the reverse.
uint64_t from_little_endian(std::string_view bytes);
std::string to_little_endian(uint64_t value, size_t width);

}  // namespace tapegrad
