#pragma once

// The images and samples that the commands read.

#include <octet/vision.h>

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "options.h"
#include "recipe.h"

namespace octet::cli {

/// A folder of images or of .npy files, as given to `--calibration` or `--data`.
struct SampleFolder {
  Samples samples;
  /// How the images become inputs; absent for .npy files. `quantize` stores `to_json` of it
  /// under `kPreprocessingKey`.
  std::optional<Preprocessing> recipe;
  /// The images found unreadable so far. Each is warned about once, and passed over.
  std::shared_ptr<const std::set<std::string>> skipped;
};

/// `session` gives the inputs and the stored recipe, and need not outlive the result.
/// Throws if the folder holds no samples, or both kinds.
SampleFolder open_samples(const std::string& folder, const Session& session,
                          const PreprocessingOptions& options);

}  // namespace octet::cli
