#pragma once

#include <zlib.h>

#include <string>

#include "io/src/files/source.h"

namespace tapegrad {

/// A file, unpacked on the way if it is gzipped. It uses `inflate`, since the versions of `gzread`
/// differ in how they tell a whole file from one that lacks its checksum.
class GzipSource final : public Source {
 public:
  explicit GzipSource(const Path& path);
  GzipSource(const GzipSource&) = delete;
  GzipSource& operator=(const GzipSource&) = delete;
  ~GzipSource() override { inflateEnd(&stream_); }

 private:
  size_t read_some(std::byte* to, size_t count) override;
  /// The bytes that are still to be used: two or more, unless the file ends sooner.
  std::string_view unread();
  void check(int code) const;

  InputFile file_;
  FileSource stored_;
  std::string buffer_;
  size_t used_ = 0;
  z_stream stream_{};
  bool is_gzipped_;
  /// Whether it has just checked the checksum of a member. Another may follow.
  bool is_between_members_ = false;
};

}  // namespace tapegrad
