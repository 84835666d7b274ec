#pragma once

// What the `octet` program needs from the system, and the public API has no reason to offer. This
// is the one private header that cli/ includes.

#include <cstddef>
#include <optional>

#include "runtime/platform/atomic_file.h"

namespace octet {

/// The columns of the terminal that standard error goes to; nothing if it goes elsewhere.
std::optional<size_t> error_terminal_width();

}  // namespace octet
