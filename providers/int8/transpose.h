#pragma once

#include "providers/int8/kernels/kernels.h"
#include "providers/provider.h"

namespace octet::int8 {

/// A Transpose between plain tensors of bytes.
std::unique_ptr<const Kernel> make_transpose(const Kernels& kernels, const Shape& input,
                                             const Shape& permutation);

}  // namespace octet::int8
