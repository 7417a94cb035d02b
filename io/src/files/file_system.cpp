#include "io/src/files/file_system.h"

#include <unistd.h>

#ifdef __APPLE__
#include <fcntl.h>
#include <sys/acl.h>
#include <sys/mount.h>

#include <string_view>
#else
#include <linux/magic.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include <array>
#endif

namespace tapegrad {

#ifdef __APPLE__

bool lists_open_files(const std::string& folder) {
  struct statfs system {};
  return statfs(folder.c_str(), &system) == 0 && std::string_view(system.f_fstypename) == "devfs";
}

void copy_access_list(int from, int to) {
  acl_t list = acl_get_fd_np(from, ACL_TYPE_EXTENDED);
  if (list == nullptr) list = acl_init(0);
  if (list == nullptr) return;
  acl_set_fd_np(to, list, ACL_TYPE_EXTENDED);
  acl_free(list);
}

int sync_to_disk(int descriptor) {
  // Not every file system has F_FULLFSYNC.
  return fcntl(descriptor, F_FULLFSYNC) != -1 ? 0 : fsync(descriptor);
}

#else

bool lists_open_files(const std::string& folder) {
  struct statfs system {};
  return statfs(folder.c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

void copy_access_list(int from, int to) {
  constexpr const char* kAccessList = "system.posix_acl_access";
  std::array<char, 4096> list{};
  const ssize_t length = fgetxattr(from, kAccessList, list.data(), list.size());
  if (length > 0) {
    fsetxattr(to, kAccessList, list.data(), length, 0);
  } else {
    fremovexattr(to, kAccessList);
  }
}

int sync_to_disk(int descriptor) { return fsync(descriptor); }

#endif

}  // namespace tapegrad
