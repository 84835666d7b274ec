#pragma once

#include <filesystem>
#include <optional>

namespace octet {

/// The CPUs that this process may keep busy: the lesser of its affinity mask and its cgroup quota.
int usable_cpus();

/// The tightest CPU quota, in whole CPUs and at least 1, on the process's cgroup or its ancestors.
/// `root` is where /proc and /sys are found.
std::optional<int> cgroup_cpu_quota(const std::filesystem::path& root);

}  // namespace octet
