#include "providers/fp32/kernels/table.h"

namespace octet::fp32 {

constinit const Routines kAvx2Routines = make_routines("avx2");

}  // namespace octet::fp32
