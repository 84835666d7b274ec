#pragma once

#include <octet/export.h>

namespace octet {

/// The library's version, such as "0.1.0".
OCTET_API const char* version();

/// The threads that a session takes by default: the CPUs that the process's affinity mask and
/// cgroup quota allow.
OCTET_API int default_threads();

}  // namespace octet
