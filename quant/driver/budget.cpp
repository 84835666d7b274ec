// Returning layers to float until an accuracy budget holds.

#include <algorithm>
#include <cmath>

#include "quant/driver/search.h"
#include "quant/place/selection.h"
#include "runtime/graph/subgraphs.h"

namespace octet::quant {
namespace {

struct Suspect {
  std::string key;
  std::string name;
  double loss = 0;          ///< With only this layer quantized.
  double milliseconds = 0;  ///< That running it in float would add.
};

class BudgetSearch {
 public:
  BudgetSearch(const Candidate& candidate, const Target& target, const AccuracyBudget& budget,
               const Judge& judge, const EngineFactory& engines)
      : candidate_(candidate), target_(target), budget_(budget), judge_(judge), engines_(engines) {}

  bool holds(const Graph& graph) const {
    const Verdict verdict = judge_.measure(graph);
    return verdict.error.mean_kl() <= budget_.max_kl.value_or(INFINITY) &&
           verdict.error.top1_agreement() >= budget_.min_agreement.value_or(0) &&
           verdict.top1_drop <= budget_.max_drop.value_or(1);
  }

  Target with_float(std::span<const Suspect> layers) const {
    Target target = target_;
    for (const Suspect& layer : layers)
      target.nodes[layer.key].ignored = "the accuracy budget needs it";
    return target;
  }

  Graph quantize(std::span<const Suspect> in_float) const {
    const Calibrated& source = *candidate_.source;
    return write_qdq(source.graph, source.statistics, with_float(in_float), candidate_.tuning);
  }

  /// Bisects the ranking for the shortest head that will do, and then lets go of any in it that
  /// turn out not to be needed, dearest first.
  std::vector<Suspect> choose() const {
    constexpr size_t kMostReleases = 16;
    std::vector<Suspect> chosen = rank();
    size_t too_few = 0;
    while (too_few + 1 < chosen.size()) {
      const size_t count = (too_few + chosen.size()) / 2;
      if (holds(quantize(std::span(chosen).first(count)))) {
        chosen.resize(count);
      } else {
        too_few = count;
      }
      engines_.report("meeting the budget", too_few, chosen.size());
    }
    std::stable_sort(chosen.begin(), chosen.end(), [](const Suspect& a, const Suspect& b) {
      return a.milliseconds < b.milliseconds;
    });
    const size_t releases = std::min(kMostReleases, chosen.size());
    for (size_t tried = 0, i = chosen.size(); tried < releases; ++tried) {
      std::vector<Suspect> fewer = chosen;
      fewer.erase(fewer.begin() + static_cast<ptrdiff_t>(--i));
      if (holds(quantize(fewer))) chosen = std::move(fewer);
      engines_.report("trimming float layers", tried + 1, releases);
    }
    return chosen;
  }

 private:
  std::vector<Suspect> quantized_layers() const {
    std::vector<Suspect> layers;
    visit_graphs(candidate_.source->graph, [&](const Graph& graph) {
      const Placement placement = place_quantizers(graph, candidate_.source->statistics, target_);
      for (const NodeId id : placement.layers) {
        layers.push_back({node_key(graph, graph[id]), label(graph, graph[id])});
      }
    });
    return layers;
  }

  std::map<std::string, double> step_times(const Graph& graph) const {
    constexpr int kRuns = 7;
    std::map<std::string, double> times;
    for (const StepInfo& step : engines_.engine(graph).steps(judge_.example(), kRuns)) {
      times[step.name] += step.milliseconds;
    }
    return times;
  }

  /// Most error for its time first.
  std::vector<Suspect> rank() const {
    constexpr size_t kSamples = 16;
    std::vector<Suspect> layers = quantized_layers();
    std::map<std::string, double> in_float = step_times(candidate_.source->graph);
    std::map<std::string, double> in_int8 = step_times(candidate_.quantized);
    double total = 1e-6;
    for (const auto& [name, milliseconds] : in_int8) total += milliseconds;
    // Any float layer brings conversions, priced here at half an average layer.
    const double overhead = total / 2 / static_cast<double>(layers.size());
    for (size_t i = 0; i < layers.size(); ++i) {
      std::vector<Suspect> others = layers;
      others.erase(others.begin() + static_cast<ptrdiff_t>(i));
      Suspect& layer = layers[i];
      layer.loss = judge_.measure(quantize(others), kSamples).error.loss();
      layer.milliseconds = std::max(0.0, in_float[layer.name] - in_int8[layer.name]) + overhead;
      engines_.report("weighing layers", i + 1, layers.size());
    }
    std::stable_sort(layers.begin(), layers.end(), [](const Suspect& a, const Suspect& b) {
      return a.loss / a.milliseconds > b.loss / b.milliseconds;
    });
    return layers;
  }

  const Candidate& candidate_;
  const Target& target_;
  const AccuracyBudget& budget_;
  const Judge& judge_;
  const EngineFactory& engines_;
};

}  // namespace

bool meet_budget(Candidate& candidate, Target& target, const AccuracyBudget& budget,
                 const Judge& judge, const EngineFactory& engines) {
  const BudgetSearch search(candidate, target, budget, judge, engines);
  if (search.holds(candidate.quantized)) return true;
  const std::vector<Suspect> in_float = search.choose();
  candidate.quantized = search.quantize(in_float);
  // Sequential corrections were fitted to errors upstream that may be gone now.
  candidate.bias_corrected = false;
  target = search.with_float(in_float);
  return search.holds(candidate.quantized);
}

}  // namespace octet::quant
