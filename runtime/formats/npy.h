#pragma once

#include <octet/tensor.h>

#include <string_view>

namespace octet {

/// As `load_npy`, from the bytes of a file.
Tensor parse_npy(std::string_view bytes);

}  // namespace octet
