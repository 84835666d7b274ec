#pragma once

// What the machine and its container allow this process.

#include <cstddef>
#include <filesystem>
#include <optional>

namespace octet {

/// The CPUs that this process may keep busy: the lesser of its affinity mask and its cgroup quota.
int usable_cpus();

/// The lesser of the machine's memory and the cgroup's limit, in bytes.
size_t usable_memory();

/// The tightest CPU quota, in whole CPUs and at least 1, on the process's cgroup or its ancestors.
/// `root` is where /proc and /sys are found.
std::optional<int> cgroup_cpu_quota(const std::filesystem::path& root);

/// Likewise the tightest memory limit, in bytes.
std::optional<size_t> cgroup_memory_limit(const std::filesystem::path& root);

}  // namespace octet
