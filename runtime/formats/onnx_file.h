#pragma once

#include <octet/limits.h>

#include <cstddef>
#include <filesystem>
#include <span>

#include "runtime/graph/graph.h"

namespace octet {

/// Bounds on the work that a small file can ask of the reader.
struct ReadLimits {
  /// Subgraphs and function calls inside one another.
  int max_nesting = Limits().max_nesting;
  /// Nodes that come out of model-local functions.
  size_t max_inlined_nodes = 1'000'000;
};

/// Reading, the passes and a run all recurse once for each level, on the caller's stack.
constexpr int kHighestNestingLimit = 200;

/// Reads and validates a model. Nodes come out in topological order, with Constant nodes turned
/// into constants, model-local functions inlined, and subgraph captures made explicit.
Model load_model(const std::filesystem::path& path, const ReadLimits& limits = {});

/// As `load_model`, for a model whose changed form will be saved at `output`. Refuses an `output`
/// that is the model's own file or one that holds its weights.
Model load_source_model(const std::filesystem::path& path, const std::filesystem::path& output,
                        const ReadLimits& limits = {});

/// As `load_model`, from memory. External data is refused: there is no folder to look in.
Model parse_model(std::span<const std::byte> bytes, const ReadLimits& limits = {});

/// The most that one protobuf message can hold.
constexpr size_t kMaxMessageBytes = (size_t{1} << 31) - 1;

/// Writes a model atomically, leaving out values that nothing uses. If the file would pass
/// `max_file_bytes`, the weights go to "<path>.<hash of the weights>.data", so that they never
/// replace different weights that another model, or the one being replaced, still needs.
void save_model(const Model& model, const std::filesystem::path& path,
                size_t max_file_bytes = kMaxMessageBytes);

}  // namespace octet
