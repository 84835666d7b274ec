#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

#include "runtime/graph.h"

namespace octet {

/// Reads and validates a model. Nodes come out in topological order, with Constant nodes turned
/// into constants, model-local functions inlined, and subgraph captures made explicit.
Model load_model(const std::filesystem::path& path);

/// As `load_model`, from memory. External data is refused: there is no folder to look in.
Model parse_model(std::span<const std::byte> bytes);

/// Writes a model atomically, leaving out values that nothing uses. Past protobuf's 2 GB, the
/// weights go to "<path>.data".
void save_model(const Model& model, const std::filesystem::path& path);

}  // namespace octet
