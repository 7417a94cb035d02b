#include "io/src/files/gzip_source.h"

namespace tapegrad {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b";
/// Asks `inflate` for gzip's header and trailer.
constexpr int kGzipWindow = MAX_WBITS + 16;

}  // namespace

GzipSource::GzipSource(const Path& path)
    : Source(label_of(path)),
      file_(path),
      stored_(file_, 0),
      is_gzipped_(unread().starts_with(kGzipMagic)) {
  if (file_.size) limit_size(*file_.size * (is_gzipped_ ? kMostDeflateRatio : 1), !is_gzipped_);
  if (is_gzipped_) check(inflateInit2(&stream_, kGzipWindow));
}

std::string_view GzipSource::unread() {
  if (buffer_.size() - used_ < kGzipMagic.size()) {
    buffer_ = buffer_.substr(used_) + stored_.read_up_to(1 << 16);
    used_ = 0;
  }
  return std::string_view(buffer_).substr(used_);
}

size_t GzipSource::read_some(std::byte* to, size_t count) {
  if (!is_gzipped_) {
    const size_t got = unread().copy(reinterpret_cast<char*>(to), count);
    used_ += got;
    return got;
  }
  stream_.next_out = reinterpret_cast<Bytef*>(to);
  stream_.avail_out = static_cast<uInt>(count);
  while (stream_.avail_out == count) {
    const std::string_view packed = unread();
    if (is_between_members_) {
      // As for gzip itself, anything else after a member is padding.
      if (!packed.starts_with(kGzipMagic)) break;
      check(inflateReset(&stream_));
    }
    stream_.next_in = reinterpret_cast<Bytef*>(buffer_.data() + used_);
    stream_.avail_in = static_cast<uInt>(packed.size());
    const int code = inflate(&stream_, Z_NO_FLUSH);
    used_ = buffer_.size() - stream_.avail_in;
    is_between_members_ = code == Z_STREAM_END;
    check(code);
  }
  return count - stream_.avail_out;
}

void GzipSource::check(int code) const {
  if (code == Z_OK || code == Z_STREAM_END) return;
  if (code == Z_MEM_ERROR) {
    tapegrad::fail<OutOfMemoryError>(label(), ": no memory is left to unpack it");
  }
  fail(code == Z_BUF_ERROR ? "cut off: its gzip stream ends early"
                           : "damaged: its gzip stream is corrupt or fails its checksum");
}

}  // namespace tapegrad
