#include "runtime/platform/resources.h"

#include <doctest/doctest.h>
#include <sched.h>

#include <fstream>

#include "test/runtime/folder.h"

namespace octet::test {
namespace {

struct Cgroups : Folder {
  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((path / name).parent_path());
    std::ofstream(path / name) << text;
  }
};

TEST_CASE_FIXTURE(Cgroups, "cgroup v2: the tightest limit among the ancestors counts") {
  CHECK_FALSE(cgroup_cpu_quota(path));
  write("proc/self/cgroup", "0::/pod/app\n");
  write("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/pod/app/memory.max", "max\n");
  CHECK_FALSE(cgroup_cpu_quota(path));
  CHECK_FALSE(cgroup_memory_limit(path));

  write("sys/fs/cgroup/pod/cpu.max", "350000 100000\n");
  write("sys/fs/cgroup/pod/memory.max", "8589934592\n");
  CHECK(cgroup_cpu_quota(path) == 3);
  CHECK(cgroup_memory_limit(path) == size_t{8} << 30);
  write("sys/fs/cgroup/pod/app/cpu.max", "50000 100000\n");
  CHECK(cgroup_cpu_quota(path) == 1);
}

TEST_CASE_FIXTURE(Cgroups, "cgroup v1, as a container sees it at the root of the mount") {
  write("proc/self/cgroup", "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  CHECK_FALSE(cgroup_cpu_quota(path));
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "400000\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1048576\n");
  CHECK(cgroup_cpu_quota(path) == 4);
  CHECK(cgroup_memory_limit(path) == size_t{1} << 20);
}

TEST_CASE_FIXTURE(Cgroups, "cgroup v1, with the controllers in another order than the mount's") {
  write("proc/self/cgroup", "4:cpuacct,cpu:/job\n3:cpuset:/\n");
  write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "200000\n");
  CHECK(cgroup_cpu_quota(path) == 2);
}

TEST_CASE("the count of CPUs follows the affinity mask") {
  cpu_set_t allowed;
  REQUIRE(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
  CHECK(usable_cpus() == 1);
  REQUIRE(sched_setaffinity(0, sizeof allowed, &allowed) == 0);
}

}  // namespace
}  // namespace octet::test
