#include "io/src/files/source.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace tapegrad {
namespace {

std::string_view recognise(std::string_view start) {
  if (start.empty()) return "; it is empty";
  if (start.starts_with("\x93NUM")) return "; it looks like a .npy file: use load_npy";
  if (start.starts_with("PK")) return "; it looks like a zip archive: if a .npz, use load_npz";
  if (start.starts_with("\x1f\x8b")) return "; it looks gzipped: unpack it first";
  if (starts_like_json(start)) {
    return "; it looks like JSON: if the index of a sharded model, use SafetensorsReader";
  }
  if (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) {
    return "; it looks like a pickle, which is never loaded because that could run code";
  }
  return "";
}

}  // namespace

bool starts_like_json(std::string_view start) {
  if (start.find('\0') != std::string_view::npos) return false;
  if (start.starts_with("\xEF\xBB\xBF")) start.remove_prefix(3);
  const size_t first = start.find_first_not_of(" \t\r\n");
  return first == std::string_view::npos ? !start.empty() : start[first] == '{';
}

void Source::fail_format(std::string_view format, std::string_view start) const {
  fail("not ", format, recognise(start));
}

void Source::limit_size(uint64_t most, bool proven) noexcept {
  most_ = most;
  proven_ = proven;
}

void Source::check_holds(uint64_t count, std::string_view part) const {
  const uint64_t left = most_ - std::min(position_, most_);
  if (count <= left) return;
  fail("cut off or damaged: ", part, " needs ", std::to_string(count), " bytes, but ",
       proven_ ? "only " : "at most ", std::to_string(left), " are left");
}

uint64_t Source::fill(std::byte* to, uint64_t count) {
  uint64_t filled = 0;
  while (filled < count) {
    const size_t got = read_some(to + filled, std::min<uint64_t>(count - filled, kLargestTransfer));
    if (got == 0) break;
    filled += got;
  }
  position_ += filled;
  return filled;
}

void Source::read(std::byte* to, uint64_t count, std::string_view part) {
  check_holds(count, part);
  if (fill(to, count) < count) {
    fail("cut off: it ends after ", std::to_string(position_), " bytes, inside ", part);
  }
}

std::string Source::read(uint64_t count, std::string_view part) {
  check_holds(count, part);
  constexpr uint64_t kStep = 1 << 16;
  std::string bytes;
  while (bytes.size() < count) {
    const size_t done = bytes.size();
    bytes.resize(std::min(count, done + kStep));
    read(reinterpret_cast<std::byte*>(bytes.data() + done), bytes.size() - done, part);
  }
  return bytes;
}

std::string Source::read_up_to(size_t count) {
  std::string bytes(count, '\0');
  bytes.resize(fill(reinterpret_cast<std::byte*>(bytes.data()), count));
  return bytes;
}

void Source::expect_end() {
  if (!read_up_to(1).empty()) fail("damaged: it holds more data than its header describes");
}

void Source::skip_rest() {
  for (size_t count = 1; !read_up_to(count).empty();) count = 1 << 16;
}

FileSource::FileSource(const InputFile& file, uint64_t start)
    : Source(file.label), file_(file), offset_(start) {
  if (file.size) limit_size(*file.size - std::min(start, *file.size), true);
}

size_t FileSource::read_some(std::byte* to, size_t count) {
  const int number = file_.descriptor.get();
  while (true) {
    const ssize_t got = file_.size ? pread(number, to, count, static_cast<off_t>(offset_))
                                   : ::read(number, to, count);
    if (got >= 0) {
      offset_ += got;
      return got;
    }
    if (errno != EINTR) fail_system_call(label(), "cannot read it");
  }
}

uint64_t from_little_endian(std::string_view bytes) {
  uint64_t value = 0;
  for (size_t place = 0; place < bytes.size(); ++place) {
    value |= uint64_t{static_cast<unsigned char>(bytes[place])} << (8 * place);
  }
  return value;
}

std::string to_little_endian(uint64_t value, size_t width) {
  std::string bytes;
  for (size_t place = 0; place < width; ++place) bytes += static_cast<char>(value >> (8 * place));
  return bytes;
}

}  // namespace tapegrad
