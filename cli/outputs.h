#pragma once

// What each command reads and writes. A command holds its guard from before the work to the end.
// Making one throws if an output cannot be written, or is a file that the command will read.

#include <memory>
#include <vector>

#include "commands.h"
#include "quantize_config.h"
#include "runtime/platform/program.h"

namespace octet::cli {

using Guard = std::unique_ptr<const FileGuard>;

Guard guard_files(const PreprocessCommand& command);
Guard guard_files(const BenchCommand& command);
Guard guard_files(const CalibrateCommand& command);
Guard guard_files(const CompareCommand& command);
Guard guard_files(const QuantizeCommand& command);

/// One entry's output may not be another's input, even that of an entry that is skipped.
Guard guard_files(const QuantizeCommand& flags, const std::vector<ConfiguredModel>& models);

/// `run` learns its outputs from the model.
Guard guard_files(const RunCommand& command, const Session& session,
                  const std::vector<std::filesystem::path>& outputs);

}  // namespace octet::cli
