#include "tensor/src/system/cgroup.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <new>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/src/threads/once.h"

namespace tapegrad {
namespace {

/// Empty if there is no such file. Streams would add their locales to every program's start.
std::string read_system_file(const std::string& path) {
  struct File {
    int number;
    ~File() {
      if (number >= 0) close(number);
    }
  } const file{open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  std::string text;
  char block[1024];
  for (ssize_t got = 0; (got = read(file.number, block, sizeof block)) > 0;)
    text.append(block, got);
  return text;
}

std::vector<std::string_view> fields_of(std::string_view text, char separator) {
  std::vector<std::string_view> fields;
  for (size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
    end = std::min(text.find(separator, start), text.size());
    fields.push_back(text.substr(start, end - start));
  }
  return fields;
}

bool lists(std::string_view names, std::string_view name) {
  return std::ranges::count(fields_of(names, ','), name) > 0;
}

/// mountinfo writes a space or a backslash in a path as a backslash and three octal digits.
std::string mounted_path(std::string_view field) {
  std::string path;
  for (size_t at = 0; at < field.size(); ++at) {
    auto byte = static_cast<unsigned char>(field[at]);
    if (byte == '\\' && at + 3 < field.size()) {
      std::from_chars(&field[at + 1], &field[at + 1] + 3, byte, 8);
      at += 3;
    }
    path += static_cast<char>(byte);
  }
  return path == "/" ? "" : path;
}

/// No limit is written as "max" or -1.
int64_t limit_from(std::string_view text) {
  int64_t limit = 0;
  std::from_chars(text.data(), text.data() + text.size(), limit);
  return limit > 0 ? limit : CgroupLimits::kNone;
}

int64_t cores_from(std::string_view quota, std::string_view period) {
  const int64_t time = limit_from(quota), length = limit_from(period);
  return std::max(time, length) == CgroupLimits::kNone ? CgroupLimits::kNone
                                                       : (time - 1) / length + 1;
}

/// `controller` is "cpu" or "memory" in version 1, and empty in version 2, where one folder has
/// both.
void heed_folder(const std::string& folder, std::string_view controller, CgroupLimits& limits) {
  const auto text = [&](const char* name) { return read_system_file(folder + "/" + name); };
  CgroupLimits own;
  if (controller == "cpu") {
    own.cores = cores_from(text("cpu.cfs_quota_us"), text("cpu.cfs_period_us"));
  } else if (controller == "memory") {
    own.bytes = limit_from(text("memory.limit_in_bytes"));
  } else {
    const std::string cpu = text("cpu.max");
    const auto fields = fields_of(cpu, ' ');
    if (fields.size() == 2) own.cores = cores_from(fields[0], fields[1]);
    own.bytes = std::min(limit_from(text("memory.max")), limit_from(text("memory.high")));
  }
  limits = {std::min(limits.cores, own.cores), std::min(limits.bytes, own.bytes)};
}

/// A mount may show only part of a hierarchy, as in a container without a cgroup namespace.
void heed_group(const std::string& root, std::string_view mounts, std::string_view controller,
                const std::string& group, CgroupLimits& limits) {
  for (const std::string_view line : fields_of(mounts, '\n')) {
    // "ID PARENT DEVICE SHOWN MOUNT_POINT OPTIONS [TAG...] - TYPE SOURCE CONTROLLERS"
    const size_t type = line.find(controller.empty() ? " - cgroup2 " : " - cgroup ");
    if (type == std::string_view::npos) continue;
    const auto fields = fields_of(line, ' ');
    if (fields.size() < 10 || !(controller.empty() || lists(fields.back(), controller))) continue;
    const std::string shown = mounted_path(fields[3]);
    if (!(group + "/").starts_with(shown + "/")) continue;
    std::string folder = root + mounted_path(fields[4]);
    for (const std::string_view name :
         fields_of(std::string_view(group).substr(shown.size()), '/')) {
      heed_folder(folder.append("/").append(name), controller, limits);
    }
  }
}

}  // namespace

CgroupLimits read_cgroup_limits(const char* root) noexcept {
  CgroupLimits limits;
  try {
    const std::string self = std::string(root) + "/proc/self/";
    const std::string groups = read_system_file(self + "cgroup");
    const std::string mounts = read_system_file(self + "mountinfo");
    for (const std::string_view line : fields_of(groups, '\n')) {
      // "ID:CONTROLLERS:PATH". A path through ".." lies outside all that the process can see.
      const auto fields = fields_of(line, ':');
      if (fields.size() < 3) continue;
      const std::string group(line.substr(fields[0].size() + fields[1].size() + 2));
      if ((group + "/").starts_with("/../")) continue;
      for (const std::string_view controller : {"", "cpu", "memory"}) {
        if (!lists(fields[1], controller)) continue;
        heed_group(root, mounts, controller, group == "/" ? "" : group, limits);
      }
    }
  } catch (const std::bad_alloc&) {
    // The callers free memory or are in the middle of a write, so they cannot fail.
  }
  return limits;
}

const CgroupLimits& cgroup_limits() noexcept {
  return once([] { return read_cgroup_limits(""); });
}

}  // namespace tapegrad
