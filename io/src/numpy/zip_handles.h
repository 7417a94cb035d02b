#pragma once

#include <zip.h>

#include <memory>
#include <string_view>

#include "io/src/files/file.h"

namespace tapegrad {

/// Appended to a tensor's name inside a .npz archive.
inline constexpr std::string_view kMemberSuffix = ".npy";

using ZipArchive = std::unique_ptr<zip_t, FreedBy<zip_discard>>;
using ZipSource = std::unique_ptr<zip_source_t, FreedBy<zip_source_free>>;

class ZipError {
 public:
  explicit ZipError(int code = ZIP_ER_OK) { zip_error_init_with_code(&error_, code); }
  ZipError(const ZipError&) = delete;
  ZipError& operator=(const ZipError&) = delete;
  ~ZipError() { zip_error_fini(&error_); }

  zip_error_t* get() noexcept { return &error_; }
  const char* text() { return zip_error_strerror(&error_); }

 private:
  zip_error_t error_{};
};

}  // namespace tapegrad
