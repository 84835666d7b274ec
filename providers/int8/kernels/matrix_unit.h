#pragma once

// `GemmKernel`'s functions for AMX or for Arm's i8mm, whichever the architecture has.

#include "providers/int8/kernels/kernels.h"

namespace octet::int8 {

bool suits_matrix_unit(int64_t rows, const DepthRun* runs, int64_t run_count);

/// Hands what does not suit the matrix unit to the dot-product kernel, whose weights it shares.
const void* multiply_on_matrix_unit(const GemmArgs& args);

}  // namespace octet::int8
