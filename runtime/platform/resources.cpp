#include "runtime/platform/resources.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>
#include <string>
#include <thread>

#if defined(__linux__)
#include <sched.h>
#endif

namespace octet {
namespace {

/// "No limit" is "max" in cgroup v2, which fails to parse, and -1 in v1.
std::optional<int> quota_in(const std::filesystem::path& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::clamp<int64_t>(quota / period, 1, 1 << 20));
}

std::optional<size_t> memory_limit_in(const std::filesystem::path& folder) {
  for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
    if (size_t bytes = 0; std::ifstream(folder / name) >> bytes) return bytes;
  }
  return std::nullopt;
}

int affinity_cpus() {
#if defined(__linux__)
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) return CPU_COUNT(&mask);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

std::set<std::string> split_at_commas(const std::string& text) {
  std::set<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, ',');) parts.insert(part);
  return parts;
}

/// In v1 a mount is named after its controllers, though not always in the kernel's order.
std::filesystem::path mount_of(const std::string& controllers,
                               const std::filesystem::path& mounts) {
  if (controllers.empty()) return mounts;
  std::error_code failure;
  for (std::filesystem::directory_iterator mount(mounts, failure), end; mount != end;
       mount.increment(failure)) {
    if (split_at_commas(mount->path().filename()) == split_at_commas(controllers)) return *mount;
  }
  return mounts / controllers;
}

template <typename T>
std::optional<T> tightest_limit(const std::filesystem::path& root,
                                std::optional<T> (*limit_in)(const std::filesystem::path&)) {
  std::optional<T> tightest;
  std::ifstream memberships(root / "proc/self/cgroup");
  // Each line is "id:controllers:path"; the controllers are empty in v2.
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    const std::filesystem::path mount = mount_of(controllers, root / "sys/fs/cgroup");
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      const auto limit = limit_in(mount / group);
      if (limit && (!tightest || *limit < *tightest)) tightest = limit;
      if (group.empty()) break;
    }
  }
  return tightest;
}

}  // namespace

std::optional<int> cgroup_cpu_quota(const std::filesystem::path& root) {
  return tightest_limit(root, quota_in);
}

std::optional<size_t> cgroup_memory_limit(const std::filesystem::path& root) {
  return tightest_limit(root, memory_limit_in);
}

size_t usable_memory() {
  const size_t installed = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  return std::min(installed, cgroup_memory_limit("/").value_or(installed));
}

int usable_cpus() {
  const int allowed = affinity_cpus();
  return std::min(allowed, cgroup_cpu_quota("/").value_or(allowed));
}

}  // namespace octet
