#pragma once

// Inputs from `--input` and `--shape`.

#include <octet/session.h>

#include <functional>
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

/// A session does not count its inputs against `max_memory`, since they are the caller's. Here they
/// are the program's, so the tensors that `make` creates are refused, unfilled, if they pass it.
Feeds within_memory(const Limits& limits, const std::function<Feeds()>& make);

}  // namespace octet::cli
