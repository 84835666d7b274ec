#include "providers/fp32/simd/table.h"

namespace octet::fp32 {

constinit const Routines kPortableRoutines = make_routines("portable");

}  // namespace octet::fp32
