#pragma once

// What the `octet` program needs from the system, and the public API has no reason to offer.

#include <cstddef>
#include <optional>

#include "runtime/memory_budget.h"
#include "runtime/platform/atomic_file.h"
#include "runtime/platform/file_guard.h"
#include "runtime/platform/input_file.h"

namespace octet {

/// The columns of the terminal that standard error goes to; nothing if it goes elsewhere.
std::optional<size_t> error_terminal_width();

}  // namespace octet
