#include "session/step_log.h"

#include <algorithm>
#include <utility>

namespace octet {
namespace {

double median(std::vector<double> samples) {
  if (samples.empty()) return 0;
  const auto middle = samples.begin() + static_cast<ptrdiff_t>(samples.size() / 2);
  std::nth_element(samples.begin(), middle, samples.end());
  return *middle;
}

}  // namespace

std::span<StepLog::Entry> StepLog::entries_for(const std::shared_ptr<const Plan>& plan) {
  const auto& matching = plan->steps().matching();
  for (Part& part : parts_) {
    if (part.plan->steps().matching() == matching) return part.entries;
  }
  return parts_.emplace_back(Part{plan, std::vector<Entry>(matching->steps.size())}).entries;
}

double StepLog::finish_run() {
  double total = 0;
  for (Part& part : parts_) {
    for (Entry& entry : part.entries) {
      total += entry.milliseconds;
      const double inside = entry.inside ? entry.inside->finish_run() : 0;
      entry.runs.push_back(std::max(std::exchange(entry.milliseconds, 0) - inside, 0.0));
    }
  }
  return total;
}

std::vector<StepInfo> StepLog::steps() const {
  std::vector<StepInfo> infos;
  append_to(infos, 0);
  return infos;
}

void StepLog::append_to(std::vector<StepInfo>& infos, int depth) const {
  for (const Part& part : parts_) {
    const Plan& plan = part.plan->steps();
    for (size_t i = 0; i < part.entries.size(); ++i) {
      if (plan.matching()->steps[i].kind == Step::Kind::Observe) continue;
      StepInfo& info = infos.emplace_back(plan.describe(i));
      info.depth = depth;
      info.milliseconds = median(part.entries[i].runs);
      if (part.entries[i].inside) part.entries[i].inside->append_to(infos, depth + 1);
    }
  }
}

}  // namespace octet
