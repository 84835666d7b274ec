#include "session/matching.h"

#include <algorithm>

#include "runtime/fail.h"
#include "session/partitioner.h"

namespace octet {

Matching::Matching(const ShapeTable& shapes, Environment& its_environment, const Nesting& nesting,
                   SharedTails& tails)
    : environment(its_environment), graph(shapes.remaining_graph()), guards(shapes) {
  ++environment.matchings;
  partition(*this, shapes, nesting, tails);
  memory = plan_memory(graph, shapes, guards, steps);
  kernels_.resize(steps.size());
  for (const Step& step : steps) {
    std::vector<ValueId> values;
    for (const auto* operands : {&step.claim.inputs, &step.claim.outputs}) {
      for (const Operand& operand : *operands) values.push_back(operand.value);
    }
    for (const NodeId id : step.claim.nodes) {
      values.insert(values.end(), graph[id].inputs.begin(), graph[id].inputs.end());
      values.insert(values.end(), graph[id].outputs.begin(), graph[id].outputs.end());
    }
    std::erase_if(values,
                  [&](ValueId value) { return value == ValueId::None || !step.claim.bind; });
    std::sort(values.begin(), values.end());
    watched_.insert(watched_.end(), values.begin(), std::unique(values.begin(), values.end()));
    ends_of_watched_.push_back(watched_.size());
  }
}

const std::vector<std::shared_ptr<const Kernel>>& Matching::bind(const ShapeTable& shapes) {
  size_t watched = 0;
  for (size_t i = 0; i < steps.size(); ++i) {
    bool stale = !kernels_[i] && watched < ends_of_watched_[i];
    for (; watched < ends_of_watched_[i]; ++watched) {
      stale |= shapes.changed_since(watched_[watched], bound_version_);
    }
    if (!stale) continue;
    try {
      kernels_[i] = steps[i].claim.bind(shapes, *this);
    } catch (const Error& error) {
      const std::vector<NodeId>& nodes = steps[i].claim.nodes;
      fail_within(nodes.empty() ? steps[i].info.name : describe(graph, graph[nodes.front()]),
                  error);
    }
  }
  bound_version_ = shapes.version();
  return kernels_;
}

std::shared_ptr<const void> Matching::find_or_pack(
    const Tensor& source, const std::string& recipe,
    const std::function<std::shared_ptr<const void>()>& pack) {
  return *packed_.insert(environment.find_or_pack(source, recipe, pack)).first;
}

}  // namespace octet
