#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/passes/quantized_states.h"
#include "quant/driver/search.h"
#include "quant/driver/slice.h"
#include "runtime/graph/renumber.h"

namespace octet::quant {
namespace {

/// The mean of each channel of a layer's output, for each item.
class ChannelMeans {
 public:
  explicit ChannelMeans(const Layer& layer) : axis_(layer.channel_axis), means_(layer.channels()) {}

  void add(const Tensor& tensor) {
    const AxisSplit split = split_channels(tensor.shape(), axis_);
    if (split.length != std::ssize(means_)) return;
    std::vector<double> totals(means_.size());
    const float* value = tensor.values<float>().data();
    for (int64_t o = 0; o < split.outer; ++o) {
      for (double& total : totals) {
        // Four sums at once, since each addition waits for the last.
        float sums[4] = {};
        int64_t i = 0;
        for (; i + 4 <= split.inner; i += 4, value += 4) {
          for (int lane = 0; lane < 4; ++lane) sums[lane] += value[lane];
        }
        for (; i < split.inner; ++i) sums[0] += *value++;
        total += (sums[0] + sums[1]) + (sums[2] + sums[3]);
      }
    }
    for (size_t c = 0; c < totals.size(); ++c) {
      means_[c].push_back(totals[c] / static_cast<double>(split.lines()));
    }
  }

  /// What to add to each of `other`'s channels to get these; zero where either is unknown.
  std::vector<float> minus(const ChannelMeans& other) const {
    std::vector<float> shifts;
    for (size_t c = 0; c < means_.size(); ++c) {
      std::vector<double> gaps;
      for (size_t i = 0; i < std::min(means_[c].size(), other.means_[c].size()); ++i) {
        const double gap = means_[c][i] - other.means_[c][i];
        if (std::isfinite(gap)) gaps.push_back(gap);
      }
      shifts.push_back(static_cast<float>(common_part(std::move(gaps))));
    }
    return shifts;
  }

 private:
  /// The mean of the middle half, since one clipped item says nothing of the rest; shrunk towards
  /// zero by as much as chance could explain.
  static double common_part(std::vector<double> gaps) {
    if (gaps.empty()) return 0;
    std::sort(gaps.begin(), gaps.end());
    const auto middle = std::span(gaps).subspan(gaps.size() / 4, gaps.size() - gaps.size() / 4 * 2);
    const auto count = static_cast<double>(middle.size());
    const double mean = std::accumulate(middle.begin(), middle.end(), 0.0) / count;
    const double spread = middle.back() - middle.front();
    const double chance = spread * spread / count / 2;
    return mean * mean > chance ? mean - chance / mean : 0;
  }

  int axis_;
  std::vector<std::vector<double>> means_;
};

/// Runs a graph a little at a time on some items, keeping only the values that the rest will need,
/// so that correcting every layer costs two runs and not one for each layer.
class Frontier {
 public:
  /// The graph's constants may change between calls, downstream of what has been run.
  Frontier(const Graph& graph, const Uses& uses, std::span<const Tensors> items,
           const EngineFactory& engines)
      : graph_(graph),
        uses_(uses),
        engines_(engines),
        items_(items.size()),
        done_(graph.nodes.size()) {
    for (size_t v = 0; v < graph.values.size(); ++v) {
      const auto value = static_cast<ValueId>(v);
      reads_.push_back(uses.consumers(value).size() + (uses.exposed(value) ? 1 : 0));
    }
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      for (const Tensors& item : items) kept_[graph.inputs[i]].push_back(item[i]);
    }
  }

  /// Adds `value` for each item to `means`. Everything upstream of it must be final.
  void advance(ValueId value, ChannelMeans& means) {
    Graph part = slice_nodes(graph_, uses_, known(), {value});
    const std::vector<ValueId> sources = take_values(part, graph_.values);
    const std::vector<ValueId> leaving = values_to_keep(part, sources);
    part.outputs.insert(part.outputs.end(), leaving.begin(), leaving.end());
    for (const ValueId input : part.inputs)
      part[input].type = kept_.at(sources[index_of(input)])[0].type();
    const Engine engine = engines_.engine(with_quantized_states(part));
    for (size_t i = 0; i < items_; ++i) {
      Tensors inputs;
      for (const ValueId input : part.inputs)
        inputs.push_back(kept_.at(sources[index_of(input)])[i]);
      const Tensors outputs = engine.run(inputs);
      means.add(outputs[0]);
      for (size_t k = 0; k < leaving.size(); ++k)
        kept_[sources[index_of(leaving[k])]].push_back(outputs[k + 1]);
    }
    for (const ValueId kept : leaving) retire_from(sources[index_of(kept)]);
  }

 private:
  std::set<ValueId> known() const {
    std::set<ValueId> values;
    for (const auto& [value, tensors] : kept_) values.insert(value);
    return values;
  }

  /// The integers that the part computes, and any other value that the rest of the graph reads.
  std::vector<ValueId> values_to_keep(const Graph& part, std::span<const ValueId> sources) const {
    const Uses inside(part);
    std::vector<ValueId> values;
    for (const Node& node : part.nodes) {
      if (node.op_type == "DequantizeLinear" || node.outputs.size() != 1) continue;
      const ValueId value = node.output(), source = sources[index_of(value)];
      const bool escapes =
          uses_.exposed(source) || uses_.consumers(source).size() > inside.consumers(value).size();
      if (!inside.exposed(value) && (escapes || node.op_type == "QuantizeLinear"))
        values.push_back(value);
    }
    return values;
  }

  /// Goes upstream through the nodes that need never run again, and frees what only they read.
  void retire_from(ValueId kept) {
    const auto is_settled = [&](ValueId v) {
      return v == ValueId::None || reads_[index_of(v)] == 0 || kept_.contains(v);
    };
    for (std::vector<ValueId> settled{kept}; !settled.empty();) {
      const NodeId id = uses_.producer(settled.back());
      settled.pop_back();
      if (id == NodeId::None || done_[index_of(id)] ||
          !std::ranges::all_of(graph_[id].outputs, is_settled)) {
        continue;
      }
      done_[index_of(id)] = true;
      for (const ValueId input : graph_[id].inputs) {
        if (input == ValueId::None || --reads_[index_of(input)] > 0) continue;
        kept_.erase(input);
        settled.push_back(input);
      }
    }
  }

  const Graph& graph_;
  const Uses& uses_;
  const EngineFactory& engines_;
  size_t items_;
  std::map<ValueId, Tensors> kept_;  ///< One tensor for each item.
  std::vector<bool> done_;           ///< By node.
  std::vector<size_t> reads_;        ///< By value: of the graph's outputs, and of nodes not done.
};

}  // namespace

Graph correct_biases(const Graph& reference, Graph quantized, std::span<const NodeId> layers,
                     std::span<const Tensors> items, const EngineFactory& engines) {
  const Uses uses(reference);
  std::vector<Layer> biased;
  std::map<std::string, ChannelMeans> expected;
  const auto output_of = [&](const Layer& layer) { return reference[layer.bias_node].output(); };
  for (const NodeId id : layers) {
    const std::optional<Layer> layer = as_layer(reference, uses, id);
    if (!layer || layer->bias_node == NodeId::None) continue;
    biased.push_back(*layer);
    expected.emplace(reference[output_of(*layer)].name, *layer);
  }
  engines.watch("measuring biases", reference, items,
                {[&](const std::string& value) { return expected.contains(value); },
                 [&](const std::string& value, const Tensor& t) { expected.at(value).add(t); }});

  const Uses quantized_uses(quantized);
  Frontier frontier(quantized, quantized_uses, items, engines);
  for (size_t i = 0; i < biased.size(); ++i) {
    const ValueId output = output_of(biased[i]);
    ChannelMeans actual(biased[i]);
    frontier.advance(output, actual);
    shift_bias(quantized, quantized_uses, quantized_uses.producer(output), biased[i].bias_input,
               expected.at(reference[output].name).minus(actual));
    engines.report("correcting biases", i + 1, biased.size());
  }
  return quantized;
}

}  // namespace octet::quant
