#include "providers/fp32/kernels/blocks.h"

namespace octet {

constinit const FloatBlockKernels kAvx512FloatBlocks = {fp32::multiply_row, fp32::widen};

}  // namespace octet
