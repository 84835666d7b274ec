#pragma once

#include <cstddef>
#include <span>

#include "runtime/platform/input_file.h"

namespace octet {

/// For what did not parse as a model: throws `InvalidModel`, saying what it is if its start tells.
[[noreturn]] void refuse_as_model(const InputFile& file);
[[noreturn]] void refuse_as_model(std::span<const std::byte> bytes);

}  // namespace octet
