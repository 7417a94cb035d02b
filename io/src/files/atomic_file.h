#pragma once

#include <sys/types.h>
#include <tapegrad/path.h>

#include <string>
#include <string_view>

#include "io/src/files/file.h"

namespace tapegrad {

/// Writes a temporary file beside the destination and renames it into place on `commit`, so a
/// reader, or whoever comes after a crash, finds the old file or the new one. A pipe, a device or
/// an open file such as /dev/stdout cannot be replaced, and is written directly.
class AtomicFile {
 public:
  explicit AtomicFile(const Path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  /// Without a `commit`, removes the temporary file.
  ~AtomicFile();

  const std::string& label() const noexcept { return label_; }
  void write(std::string_view bytes);
  void commit();

 private:
  void create_temporary(mode_t mode);

  std::string label_;
  std::string destination_;
  std::string temporary_;
  Descriptor descriptor_;
};

}  // namespace tapegrad
