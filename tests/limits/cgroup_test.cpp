// The files are laid out as the kernel's documents of cgroups, versions 1 and 2, describe them.

#include "tensor/src/system/cgroup.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <utility>

#include "tests/support/files.h"

namespace test {
namespace {

class Cgroups : public testing::Test {
 protected:
  using Limits = std::pair<int64_t, int64_t>;
  static constexpr int64_t kNone = tapegrad::CgroupLimits::kNone;
  static constexpr const char* kUnified =
      "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
      "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";

  void put(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root_ / path).parent_path());
    root_.write(path, text + "\n");
  }
  void join(const std::string& groups, const std::string& mounts) const {
    put("proc/self/cgroup", groups);
    put("proc/self/mountinfo", mounts);
  }
  Limits limits() const {
    const auto [cores, bytes] = tapegrad::read_cgroup_limits((root_ / ".").c_str());
    return {cores, bytes};
  }

 private:
  TemporaryFolder root_;
};

TEST_F(Cgroups, OfAContainerAreAtTheRootOfItsMount) {
  EXPECT_EQ(limits(), Limits(kNone, kNone));
  join("0::/", kUnified);
  put("sys/fs/cgroup/cpu.max", "max 100000");
  put("sys/fs/cgroup/memory.max", "max");
  EXPECT_EQ(limits(), Limits(kNone, kNone));
  put("sys/fs/cgroup/memory.max", "8589934592");
  for (const auto& [quota, cores] : {std::pair{"1000", 1}, {"100000", 1}, {"250000", 3}}) {
    put("sys/fs/cgroup/cpu.max", std::string(quota) + " 100000");
    EXPECT_EQ(limits(), Limits(cores, int64_t{8} << 30));
  }
}

TEST_F(Cgroups, TakeTheTightestLimitOfTheirAncestors) {
  join("0::/pods/a:b/task", kUnified);
  put("sys/fs/cgroup/pods/cpu.max", "200000 50000");
  put("sys/fs/cgroup/pods/a:b/task/cpu.max", "800000 100000");
  put("sys/fs/cgroup/pods/memory.max", "3000");
  put("sys/fs/cgroup/pods/a:b/memory.high", "2000");
  put("sys/fs/cgroup/pods/other/memory.max", "1000");
  EXPECT_EQ(limits(), Limits(4, 2000));
}

TEST_F(Cgroups, OfVersionOneHaveAMountForEachController) {
  join("5:cpuset:/\n4:memory:/my job/1\n3:cpu,cpuacct:/docker/abc\n0::/",
       "31 22 0:27 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
       "32 22 0:28 /docker/ab /cg/other rw - cgroup cgroup rw,cpu,cpuacct\n"
       "33 22 0:28 /docker/abc /cg/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct\n"
       "34 22 0:29 /my\\040job /cg/the\\040memory rw - cgroup cgroup rw,memory");
  for (const std::string folder : {"cg/cpuset", "cg/other", "cg/cpu,cpuacct"}) {
    put(folder + "/cpu.cfs_quota_us", "100000");
    put(folder + "/cpu.cfs_period_us", "100000");
  }
  put("cg/cpu,cpuacct/cpu.cfs_quota_us", "-1");
  put("cg/the memory/memory.limit_in_bytes", "9223372036854771712");
  put("cg/the memory/1/memory.limit_in_bytes", "4096");
  EXPECT_EQ(limits(), Limits(kNone, 4096));
  put("cg/cpu,cpuacct/cpu.cfs_quota_us", "150000");
  EXPECT_EQ(limits(), Limits(2, 4096));
}

TEST_F(Cgroups, ThatCannotBeReadAreNoLimit) {
  join("0::/", kUnified);
  for (const char* text : {"", "x", "5", "0 0", "5 0", "-5 1", "99999999999999999999999 1"}) {
    put("sys/fs/cgroup/cpu.max", text);
    EXPECT_EQ(limits(), Limits(kNone, kNone)) << text;
  }
  put("sys/fs/cgroup/memory.max", "4096");
  for (const char* groups : {"", "0:", "0::/../outside"}) {
    join(groups, kUnified);
    EXPECT_EQ(limits(), Limits(kNone, kNone)) << groups;
  }
  join("0::/", " - cgroup2 \n30 22 0:26 \\ \\04 rw - cgroup2 cgroup2 rw");
  EXPECT_EQ(limits(), Limits(kNone, kNone));
}

}  // namespace
}  // namespace test
