#include <octet/system.h>

#include "runtime/platform/resources.h"

namespace octet {

const char* version() { return OCTET_VERSION; }

int default_threads() { return usable_cpus(); }

}  // namespace octet
