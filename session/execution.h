#pragma once

#include "session/executor.h"

namespace octet {

/// Runs the steps of one of the executor's plans.
void execute(const std::shared_ptr<const Plan>& plan, const Run& run, const Executor& executor);

}  // namespace octet
