#pragma once

#include <tapegrad/path.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "tensor/src/diagnostics/fail.h"

namespace tapegrad {

/// macOS refuses to read or write 2 GiB in one call, and zlib counts in 32 bits.
inline constexpr size_t kLargestTransfer = size_t{1} << 30;

/// Throws `FileError("op: label: parts…")`.
template <class... Parts>
[[noreturn]] void fail_file(const std::string& label, const Parts&... parts) {
  fail<FileError>(label, ": ", parts...);
}

/// Throws FileError with `errno` as the cause.
[[noreturn]] void fail_system_call(const std::string& label, const char* what_failed);

/// How errors name `path`. Throws FileError if no file can have that name.
std::string label_of(const Path& path);

/// A `unique_ptr` deleter for a C library's handle.
template <auto Free>
struct FreedBy {
  void operator()(auto* handle) const noexcept { Free(handle); }
};

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) noexcept : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(); }

  int get() const noexcept { return number_; }
  bool is_open() const noexcept { return number_ >= 0; }
  void reset(int number = -1) noexcept;
  int release() noexcept { return std::exchange(number_, -1); }

 private:
  int number_;
};

/// A file that is open for reading.
struct InputFile {
  explicit InputFile(const Path& path);

  std::string label;
  Descriptor descriptor;
  /// Unknown for a pipe or a device.
  std::optional<uint64_t> size;
};

}  // namespace tapegrad
