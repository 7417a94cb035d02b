#include "io/src/files/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "io/src/files/text.h"

namespace tapegrad {
namespace {

template <class... Parts>
[[noreturn]] void fail_with_code(std::error_code code, const Parts&... parts) {
  throw FileError(join(current_op(), ": ", parts...), code);
}

}  // namespace

void fail_system_call(const std::string& label, const char* what_failed) {
  const std::error_code code(errno, std::generic_category());
  fail_with_code(code, label, ": ", what_failed, ": ", code.message());
}

std::string label_of(const Path& path) {
  if (path.string().empty()) {
    fail_with_code(std::make_error_code(std::errc::no_such_file_or_directory), "the path is empty");
  }
  std::string label = escaped(path.string());
  if (path.string().find('\0') != std::string::npos) fail_file(label, "a path cannot hold a NUL");
  return label;
}

void Descriptor::reset(int number) noexcept {
  if (is_open()) close(number_);
  number_ = number;
}

InputFile::InputFile(const Path& path)
    : label(label_of(path)), descriptor(open(path.string().c_str(), O_RDONLY | O_CLOEXEC)) {
  struct stat status {};
  if (!descriptor.is_open() || fstat(descriptor.get(), &status) != 0) {
    fail_system_call(label, "cannot open it");
  }
  if (S_ISDIR(status.st_mode)) {
    fail_with_code(std::make_error_code(std::errc::is_a_directory), label,
                   ": it is a directory, not a file");
  }
  if (S_ISREG(status.st_mode)) size = status.st_size;
}

}  // namespace tapegrad
