#pragma once

#include <list>
#include <memory>
#include <span>
#include <vector>

#include "session/plan.h"

namespace octet {

/// The steps of a graph as runs meet them, with those inside If, Loop, Scan and tails, and their
/// times.
class StepLog {
 public:
  struct Entry {
    double milliseconds = 0;   ///< In the run in progress, the steps inside it included.
    std::vector<double> runs;  ///< Without those.
    std::unique_ptr<StepLog> inside;
  };

  /// An entry for each step of a plan. The plans of one matching share them.
  std::span<Entry> entries_for(const std::shared_ptr<const Plan>& plan);

  /// Keeps the times of a run, and starts the next at zero. Gives their sum.
  double finish_run();

  /// Each step is followed by those inside it. A time is the median over the runs that were
  /// finished.
  std::vector<StepInfo> steps() const;

 private:
  struct Part {
    std::shared_ptr<const Plan> plan;  ///< The first, which gives the shapes.
    std::vector<Entry> entries;
  };

  void append_to(std::vector<StepInfo>& infos, int depth) const;

  std::list<Part> parts_;
};

}  // namespace octet
