#pragma once

#include "providers/common/block_jobs.h"

namespace octet::int8 {

extern const IntegerBlockKernels kPortableBlocks;
#if defined(__x86_64__)
extern const IntegerBlockKernels kAvx2Blocks;
extern const IntegerBlockKernels kAvxVnniBlocks;
extern const IntegerBlockKernels kAvx512VnniBlocks;
#elif defined(__aarch64__)
extern const IntegerBlockKernels kNeonBlocks;
extern const IntegerBlockKernels kNeonDotBlocks;
#endif

}  // namespace octet::int8
