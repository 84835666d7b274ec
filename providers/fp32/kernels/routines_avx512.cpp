#include "providers/fp32/kernels/table.h"

namespace octet::fp32 {

constinit const Routines kAvx512Routines = make_routines("avx512");

}  // namespace octet::fp32
