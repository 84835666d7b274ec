// The portable routines again, rounding as the other instruction sets do. Only x86 needs them.

#ifdef __x86_64__

#define OCTET_EMULATE_FMA
#include "providers/fp32/kernels/table.h"

namespace octet::fp32 {

constinit const Routines kFusedPortableRoutines = make_routines("portable");

}  // namespace octet::fp32

#endif
