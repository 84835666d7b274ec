#pragma once

#include <octet/export.h>
#include <octet/session.h>

#include <filesystem>
#include <vector>

namespace octet {

/// Writes the result of `Session::profile` atomically in Chrome's trace format, for Perfetto or
/// chrome://tracing. It shows one typical run: the steps end to end, each at its median time.
OCTET_API void save_chrome_trace(const std::filesystem::path& path,
                                 const std::vector<StepInfo>& steps);

}  // namespace octet
