// Quotas, in copies of what the kernel shows.
#include "runtime/threads/CpuQuota.h"
#include "runtime/comm/startup/Job.h"

#include <filesystem>
#include <fstream>
#include <gtest/gtest.h>

namespace mc2::test {
namespace {

using namespace runtime;

class Cgroups : public testing::Test {
protected:
  ~Cgroups() override {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  }

  void write(const std::string &name, const std::string &text) const {
    std::filesystem::path path = folder + '/' + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  }
  void mount(const char *root, const char *typeAndOptions) const {
    write("mountinfo",
          fmt::format("1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
                      "2 1 0:30 {} {}/fs rw,relatime shared:4 - {}",
                      root, folder, typeAndOptions));
  }
  int64_t cores() const { return readCpuQuota(folder).cores; }

  std::string folder = testing::TempDir() + uniqueJobName();
};

TEST_F(Cgroups, TheTightestAncestorCounts) {
  EXPECT_EQ(cores(), 0);
  mount("/", "cgroup2 cgroup2 rw");
  write("cgroup", "0::/pod/app");
  write("fs/pod/app/cpu.max", "max 100000");
  EXPECT_EQ(cores(), 0);
  write("fs/pod/cpu.max", "350000 100000");
  EXPECT_EQ(cores(), 3);
  uint64_t pod = readCpuQuota(folder).group;
  write("fs/pod/app/cpu.max", "800000 100000");
  EXPECT_EQ(cores(), 3);
  write("fs/pod/app/cpu.max", "5000 100000");
  EXPECT_EQ(cores(), 1);
  EXPECT_NE(readCpuQuota(folder).group, pod);
}

TEST_F(Cgroups, AContainerSeesItsOwnAtTheRoot) {
  mount("/", "cgroup2 cgroup2 rw");
  write("cgroup", "0::/");
  write("fs/cpu.max", "200000 100000");
  EXPECT_EQ(cores(), 2);
}

TEST_F(Cgroups, Version1) {
  mount("/docker/abc", "cgroup cgroup rw,cpu,cpuacct");
  write("cgroup", "3:cpuset:/other\n2:cpu,cpuacct:/docker/abc\n0::/");
  write("fs/cpu.cfs_period_us", "50000");
  write("fs/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(cores(), 0);
  write("fs/cpu.cfs_quota_us", "200000");
  EXPECT_EQ(cores(), 4);
}

} // namespace
} // namespace mc2::test
