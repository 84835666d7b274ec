// The portable kernels again, rounding as the other instruction sets do. Only x86 needs them.

#ifdef __x86_64__

#define OCTET_EMULATE_FMA
#include "providers/fp32/kernels/blocks.h"

namespace octet {

constinit const FloatBlockKernels kFusedPortableFloatBlocks = {fp32::multiply_row, fp32::widen};

}  // namespace octet

#endif
