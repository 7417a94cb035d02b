#include "io/src/files/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>

namespace tapegrad {
namespace {

/// With its last slash.
std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

/// Where a chain of symbolic links ends, whether or not a file is there yet.
std::string follow_links(std::string path) {
  constexpr int kMostLinks = 40;
  std::array<char, PATH_MAX> target{};
  for (int links = 0; links < kMostLinks; ++links) {
    const ssize_t length = readlink(path.c_str(), target.data(), target.size());
    if (length <= 0) break;
    path = target[0] == '/' ? "" : folder_of(path);
    path.append(target.data(), length);
  }
  return path;
}

}  // namespace

AtomicFile::AtomicFile(const Path& path) : label_(label_of(path)) {
  // Opening the old file, without truncating it, shows that it may be overwritten.
  descriptor_.reset(open(path.string().c_str(), O_WRONLY | O_CLOEXEC));
  const bool exists = descriptor_.is_open();
  struct stat status {};
  if (exists ? fstat(descriptor_.get(), &status) != 0 : errno != ENOENT) {
    fail_system_call(label_, "cannot write it");
  }
  if (exists && !S_ISREG(status.st_mode)) return;
  destination_ = follow_links(path.string());
  create_temporary();
  // Some file systems have no permissions, so a failure here is no reason to lose the save.
  if (exists) fchmod(descriptor_.get(), status.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::create_temporary() {
  static constinit std::atomic<int64_t> serial{0};
  while (true) {
    std::string name = join(folder_of(destination_), ".tapegrad-", getpid(), "-", serial++, ".tmp");
    const int number = open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (number >= 0) {
      descriptor_.reset(number);
      temporary_ = std::move(name);
      return;
    }
    if (errno != EEXIST) fail_system_call(label_, "cannot create a file in its folder");
  }
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_.get(), bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno != EINTR) {
      fail_system_call(label_, "cannot write it");
    }
  }
}

void AtomicFile::commit() {
  if (temporary_.empty()) return;
  // The data must reach the disk before the name does. EINVAL: this file system cannot sync.
  if ((fsync(descriptor_.get()) != 0 && errno != EINVAL) || close(descriptor_.release()) != 0) {
    fail_system_call(label_, "cannot write it");
  }
  const Descriptor folder(open(folder_of(destination_).c_str(), O_RDONLY | O_CLOEXEC));
  if (std::rename(temporary_.c_str(), destination_.c_str()) != 0) {
    fail_system_call(label_, "cannot replace it");
  }
  temporary_.clear();
  if (folder.is_open()) fsync(folder.get());
}

}  // namespace tapegrad
