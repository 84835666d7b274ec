#include <octet/system.h>

#include "runtime/resources.h"

namespace octet {

const char* version() { return OCTET_VERSION; }

int default_threads() { return usable_cpus(); }

}  // namespace octet
