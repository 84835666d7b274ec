#include "vision/labels.h"

#include "test/fuzz/target.h"

void fuzz(std::string_view bytes) { octet::vision::parse_labels(bytes); }
