#pragma once

// The preprocessing that a command uses.

#include <octet/vision.h>

#include "options.h"

namespace octet::cli {

/// The model's stored or default recipe, overridden by `--preprocessing` and then by each flag.
/// Throws if its result would not fit the model's input. Standard error is told any doubts about
/// it and, if `announce` is set, the recipe itself, each once.
Preprocessing resolve_recipe(const Session& session, const PreprocessingOptions& options,
                             bool announce = true);

}  // namespace octet::cli
