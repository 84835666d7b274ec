#pragma once

#include <octet/limits.h>

#include <cstddef>
#include <filesystem>
#include <span>

#include "runtime/graph/graph.h"
#include "runtime/platform/atomic_file.h"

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
/// Each subgraph is three messages deep, and protobuf stops at 100 unless it is told otherwise.
constexpr int kMaxMessageDepth = 3 * kHighestNestingLimit + 100;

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

/// A model that is written, without the values that nothing uses, but has not yet replaced the
/// file at its path. If the file would pass `max_file_bytes`, the weights go to
/// "<path>.<hash of the weights>.data", so that they never replace different weights that another
/// model, or the one being replaced, still needs. In the end, whether or not it was committed, such
/// files that no model needs are removed.
class StagedModel {
 public:
  StagedModel(const Model& model, const std::filesystem::path& path,
              size_t max_file_bytes = kMaxMessageBytes);
  StagedModel(const StagedModel&) = delete;
  StagedModel& operator=(const StagedModel&) = delete;
  ~StagedModel();

  /// Where it can be loaded from until the commit.
  const std::filesystem::path& readable_path() const { return readable_path_; }
  void commit() { file_.commit(); }

 private:
  std::filesystem::path path_;
  AtomicFile file_;
  std::filesystem::path readable_path_;
};

/// Stages and commits.
void save_model(const Model& model, const std::filesystem::path& path,
                size_t max_file_bytes = kMaxMessageBytes);

}  // namespace octet
