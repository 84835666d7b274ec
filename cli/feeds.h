#pragma once

// Inputs from `--input` and `--shape`.

#include <octet/session.h>

#include <string>
#include <vector>

namespace octet::cli {

/// The tensors of the "NAME=FILE.npy" arguments.
Feeds load_feeds(const Session& session, const std::vector<std::string>& arguments);

/// Adds made-up values for each input that `feeds` lacks. A dynamic dimension comes from the
/// "NAME=1x3x224x224" arguments, from another input's dimension of the same name, from the stored
/// preprocessing recipe, or is 1 if it is the batch. Throws if one is still unknown.
Feeds complete_feeds(const Session& session, const std::vector<std::string>& shapes,
                     Feeds feeds = {});

}  // namespace octet::cli
