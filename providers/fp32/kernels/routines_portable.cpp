#include "providers/fp32/kernels/table.h"

namespace octet::fp32 {

constinit const Routines kPortableRoutines = make_routines("portable");

}  // namespace octet::fp32
