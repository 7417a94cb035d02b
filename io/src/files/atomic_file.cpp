#include "io/src/files/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "io/src/files/file_system.h"

namespace tapegrad {
namespace {

/// With its last slash.
std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

bool is_open_file(const std::string& path) { return lists_open_files(folder_of(path)); }

/// Whether `link` stands for a descriptor of ours that appends to `file`, as after `>>`. On
/// macOS `opened` is a copy of that descriptor, with its flags.
bool is_appending(int opened, const std::string& link, const struct stat& file) {
  if ((fcntl(opened, F_GETFL) & O_APPEND) != 0) return true;
  const int number = std::atoi(link.c_str() + link.rfind('/') + 1);
  struct stat own {};
  return fstat(number, &own) == 0 && own.st_dev == file.st_dev && own.st_ino == file.st_ino &&
         (fcntl(number, F_GETFL) & O_APPEND) != 0;
}

/// On macOS an open file that is opened again keeps its position.
bool start_over(int descriptor) {
  return ftruncate(descriptor, 0) == 0 && lseek(descriptor, 0, SEEK_SET) == 0;
}

/// Gives a file that nobody may open yet the owner and the permissions of the old one. Some file
/// systems have neither, so a failure here is no reason to lose the save.
void copy_access(int from, const struct stat& old, int to) {
  const bool same_owner = fchown(to, old.st_uid, old.st_gid) == 0;
  const bool same_group = same_owner || fchown(to, -1, old.st_gid) == 0;
  copy_access_list(same_group ? from : -1, to);
  mode_t mode = old.st_mode & (same_owner ? 07777 : 0777);
  // Another group gets no more than everybody had.
  if (!same_group) mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
  fchmod(to, mode);
}

/// Where a chain of symbolic links ends or reaches an open file, whether or not a file is there
/// yet.
std::string follow_links(std::string path) {
  constexpr int kMostLinks = 40;
  std::array<char, PATH_MAX> target{};
  for (int links = 0; links < kMostLinks; ++links) {
    const ssize_t length = readlink(path.c_str(), target.data(), target.size());
    if (length <= 0 || is_open_file(path)) break;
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
  if (!exists) {
    create_temporary(0666);
  } else if (!is_open_file(destination_)) {
    const Descriptor old(descriptor_.release());
    create_temporary(0);
    copy_access(old.get(), status, descriptor_.get());
  } else if (is_appending(descriptor_.get(), destination_, status)
                 ? fcntl(descriptor_.get(), F_SETFL, O_APPEND) != 0
                 : !start_over(descriptor_.get())) {
    fail_system_call(label_, "cannot write it");
  }
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::create_temporary(mode_t mode) {
  static constinit std::atomic<int64_t> serial{0};
  while (true) {
    std::string name = join(folder_of(destination_), ".tapegrad-", getpid(), "-", serial++, ".tmp");
    const int number = open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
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
    const size_t count = std::min(bytes.size(), kLargestTransfer);
    const ssize_t written = ::write(descriptor_.get(), bytes.data(), count);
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
  if ((sync_to_disk(descriptor_.get()) != 0 && errno != EINVAL) ||
      close(descriptor_.release()) != 0) {
    fail_system_call(label_, "cannot write it");
  }
  const Descriptor folder(open(folder_of(destination_).c_str(), O_RDONLY | O_CLOEXEC));
  if (std::rename(temporary_.c_str(), destination_.c_str()) != 0) {
    fail_system_call(label_, "cannot replace it");
  }
  temporary_.clear();
  if (folder.is_open()) sync_to_disk(folder.get());
}

}  // namespace tapegrad
