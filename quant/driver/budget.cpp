#include "quant/driver/budget.h"

#include <algorithm>

#include "quant/driver/ranking.h"
#include "quant/place/selection.h"
#include "runtime/fail.h"
#include "runtime/graph/subgraphs.h"

namespace octet::quant {
namespace {

/// Layers that go to float together: one, unless the model is too deep to measure each.
struct Suspect {
  Stretch layers;
  double microseconds = 0;  ///< That running them in float would add.
};

using Suspects = std::vector<Suspect>;

/// Whether a result will do.
using Goal = std::function<bool(const Verdict&)>;

size_t layers_in(const Suspects& suspects) {
  size_t count = 0;
  for (const Suspect& suspect : suspects) count += suspect.layers.end - suspect.layers.begin;
  return count;
}

double time_of(const Suspects& suspects) {
  double microseconds = 0;
  for (const Suspect& suspect : suspects) microseconds += suspect.microseconds;
  return microseconds;
}

class FloatSearch {
 public:
  /// `reason` is what the record says of each layer that goes to float.
  FloatSearch(const Candidate& candidate, const Target& target, std::string reason,
              const Judge& judge, std::span<const Tensors> fitting, const EngineFactory& engines)
      : candidate_(candidate),
        source_(*candidate.source),
        target_(target),
        reason_(std::move(reason)),
        judge_(judge),
        fitting_(fitting),
        engines_(engines) {
    visit_graphs(source_.graph, [&](const Graph& graph) {
      for (const NodeId id : place_quantizers(graph, source_.statistics, target_).layers) {
        keys_.push_back(node_key(graph, graph[id]));
      }
    });
  }

  /// Most error for its time first.
  Suspects rank(const LayerCosts& costs) const {
    constexpr double kSeconds = 15;
    const auto only = [&](size_t begin, size_t end) {
      return write(with_float({{{0, begin}}, {{end, keys_.size()}}}));
    };
    const Effort effort = effort_within(kSeconds, source_.graph, costs);
    Suspects suspects;
    for (const Stretch& stretch : weigh_layers(keys_.size(), only, judge_, effort, engines_)) {
      Suspect& suspect = suspects.emplace_back(Suspect{stretch});
      for (const std::string& key : keys_of(suspect))
        suspect.microseconds += costs.at(key).saving();
    }
    std::ranges::stable_sort(suspects, std::greater(), [](const Suspect& suspect) {
      return suspect.layers.loss / suspect.microseconds;
    });
    return suspects;
  }

  Verdict measure(const Suspects& in_float) const {
    return judge_.measure(quantize(in_float).quantized);
  }

  /// Bisects the ranking for the shortest head that will do, and then lets go of any in it that
  /// turn out not to be needed, dearest first. Gives all if no fewer will do.
  Suspects fewest(Suspects chosen, const Goal& goal) const {
    constexpr size_t kMostReleases = 16;
    for (size_t too_few = 0; too_few + 1 < chosen.size();) {
      Suspects head = chosen;
      head.resize((too_few + chosen.size()) / 2);
      if (goal(measure(head))) {
        chosen = std::move(head);
      } else {
        too_few = head.size();
      }
      engines_.report("choosing float layers", too_few + 1, chosen.size());
    }
    std::ranges::stable_sort(chosen, {}, &Suspect::microseconds);
    const size_t releases = chosen.size() > 1 ? std::min(kMostReleases, chosen.size()) : 0;
    for (size_t tried = 0, i = chosen.size(); tried < releases; ++tried) {
      Suspects fewer = chosen;
      fewer.erase(fewer.begin() + static_cast<ptrdiff_t>(--i));
      if (goal(measure(fewer))) chosen = std::move(fewer);
      engines_.report("trimming float layers", tried + 1, releases);
    }
    return chosen;
  }

  Target with_float(const Suspects& in_float) const {
    Target target = target_;
    for (const Suspect& suspect : in_float) {
      for (const std::string& key : keys_of(suspect)) target.nodes[key].ignored = reason_;
    }
    return target;
  }

  /// The candidate's corrections of the biases were fitted to errors upstream that may be gone now,
  /// so they are made afresh.
  Candidate quantize(const Suspects& in_float) const {
    const Target target = with_float(in_float);
    Candidate result{candidate_.source, candidate_.tuning, false, write(target)};
    if (!candidate_.bias_corrected) return result;
    return with_corrected_biases(std::move(result), target, fitting_, engines_);
  }

 private:
  std::span<const std::string> keys_of(const Suspect& suspect) const {
    return std::span(keys_).first(suspect.layers.end).subspan(suspect.layers.begin);
  }

  Graph write(const Target& target) const {
    return write_qdq(source_.graph, source_.statistics, target, candidate_.tuning);
  }

  const Candidate& candidate_;
  const Calibrated& source_;
  const Target& target_;
  const std::string reason_;
  const Judge& judge_;
  const std::span<const Tensors> fitting_;
  const EngineFactory& engines_;
  std::vector<std::string> keys_;  ///< Of the quantized layers.
};

/// As much of the ranking as the floor may spend.
Suspects affordable(const Suspects& ranking) {
  // In a model so small that nobody could notice the time, layers are counted instead.
  constexpr double kUnnoticedMicroseconds = 20;
  const double time = time_of(ranking);
  const size_t layers = layers_in(ranking);
  Suspects taken;
  for (const Suspect& suspect : ranking) {
    taken.push_back(suspect);
    const bool unnoticed =
        time_of(taken) <= kUnnoticedMicroseconds && 2 * layers_in(taken) <= layers;
    if (2 * time_of(taken) > time && !unnoticed) taken.pop_back();
  }
  return taken;
}

/// The first items: as many as run in so many of the cost model's seconds, and at least 16.
std::span<const Tensors> quick_to_run(std::span<const Tensors> items, double seconds,
                                      const LayerCosts& costs) {
  const double count = std::max(16.0, seconds * 1e6 / (1 + total_cost(costs).in_float));
  return items.first(std::min(items.size(), static_cast<size_t>(count)));
}

/// Biases are corrected for every choice that is tried.
std::span<const Tensors> items_to_fit(std::span<const Tensors> fitting, const LayerCosts& costs) {
  return quick_to_run(fitting, 0.25, costs);
}

/// The held-back items first, and then as many of the others as are quick to run.
std::vector<Tensors> items_to_choose_on(const SearchData& data, const LayerCosts& costs) {
  std::vector<Tensors> items = data.held_back;
  if (items.size() < data.all.size()) {
    items.insert(items.end(), data.fitting.begin(), data.fitting.end());
  }
  items.resize(quick_to_run(items, 1, costs).size());
  return items;
}

}  // namespace

Shortfall meet_budget(Candidate& candidate, Target& target, const AccuracyBudget& budget,
                      const Judge& judge, std::span<const Tensors> fitting,
                      const EngineFactory& engines) {
  const Goal goal = [&](const Verdict& verdict) { return verdict.against(budget).met(); };
  if (Shortfall now = judge.measure(candidate.quantized).against(budget); now.met()) return now;
  const LayerCosts costs = layer_costs(candidate.source->graph, judge.example(), engines);
  const FloatSearch search(candidate, target, "the accuracy budget needs it", judge,
                           items_to_fit(fitting, costs), engines);
  const Suspects in_float = search.fewest(search.rank(costs), goal);
  Candidate result = search.quantize(in_float);
  target = search.with_float(in_float);
  candidate = std::move(result);
  return judge.measure(candidate.quantized).against(budget);
}

void approach_floor(Candidate& candidate, Target& target, const SearchData& data,
                    const OutputKinds& kinds, const EngineFactory& engines) {
  // Choosing on some samples flatters the result on them, so the aim is a little past the floor.
  constexpr double kAim = 0.85;
  // Where the floor is out of reach, how much more error than the least in reach will do.
  constexpr double kNearly = 1.25;
  const Graph& graph = candidate.source->graph;
  const LayerCosts costs = layer_costs(graph, data.held_back[0], engines);
  const Judge judge(graph, to_samples(graph, items_to_choose_on(data, costs)), {}, engines, kinds);
  const FloatSearch search(candidate, target, "the quality floor needs it", judge,
                           items_to_fit(data.fitting, costs), engines);
  const Suspects most = affordable(search.rank(costs));
  if (most.empty()) return;
  const Verdict best = search.measure(most);
  const double reach = best.against_floor().ratio;
  if (reach > 1 && !(2 * best.loss() < judge.measure(candidate.quantized).loss())) return;
  const Goal goal = [&](const Verdict& verdict) {
    return reach > 1 ? verdict.loss() <= kNearly * best.loss()
                     : verdict.against_floor().ratio <= std::max(kAim, reach);
  };
  const Suspects in_float = search.fewest(most, goal);
  Candidate result = search.quantize(in_float);
  result.remedy = fmt::format("{} {} in float for the quality floor, since in plain int8 {}",
                              layers_in(in_float), layers_in(in_float) == 1 ? "layer" : "layers",
                              candidate.floor.text);
  target = search.with_float(in_float);
  candidate = std::move(result);
}

}  // namespace octet::quant
