#pragma once

#include <octet/tensor.h>

#include <string_view>

#include "runtime/platform/atomic_file.h"

namespace octet {

/// As `load_npy`, from the bytes of a file.
Tensor parse_npy(std::string_view bytes);

/// As `save_npy`, but leaves the commit to the caller.
void write_npy(AtomicFile& file, const Tensor& tensor);

}  // namespace octet
