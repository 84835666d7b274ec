// Comparing two models layer by layer. Either may come from another tool, so they are matched by
// the names of their values and nodes.

#include <algorithm>

#include "ops/passes/qdq.h"
#include "ops/passes/quantized_states.h"
#include "quant/calibrate/ranges.h"
#include "quant/common/layer.h"
#include "quant/correct/channel_classes.h"
#include "quant/driver/compare.h"
#include "quant/driver/layer_effects.h"
#include "quant/driver/sample_pool.h"
#include "quant/driver/slice.h"
#include "quant/emit/prepare.h"
#include "quant/measure/tally.h"
#include "runtime/fail.h"
#include "runtime/graph/renumber.h"
#include "runtime/memory_budget.h"
#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

struct LayerPair {
  LayerComparison result;
  std::string step_name;
  std::string expected_output;      ///< In the reference.
  ValueId actual_output{};          ///< In the quantized model.
  std::vector<std::string> inputs;  ///< In the reference, in the order that `alone` takes them.
  Graph alone;                      ///< The quantized layer with its input quantizers.
  bool measured = false;            ///< Not if its input was never float.
  bool interchangeable = false;  ///< Whether `alone` gives the type and shape of the reference's.
};

class LayerMatcher {
 public:
  LayerMatcher(const Graph& reference, const Graph& quantized)
      : reference_(reference), quantized_(quantized), uses_(quantized) {
    for (const ValueId input : quantized.inputs) values_[quantized[input].name] = input;
    for (const Node& node : quantized.nodes) {
      for (const ValueId output : node.outputs) {
        if (output != ValueId::None) values_[quantized[output].name] = output;
      }
      if (!is_layer(node) && !node.op_type.ends_with("Integer")) continue;
      std::string name = label(quantized, node);
      layers_[name] = &node;
      // ONNX Runtime's mark on the nodes that it replaces.
      if (name.ends_with("_quant")) layers_[name.substr(0, name.rfind('_'))] = &node;
    }
  }

  std::optional<LayerPair> match(const Node& layer) const {
    const auto twin = layers_.find(label(reference_, layer));
    if (twin == layers_.end()) return std::nullopt;
    const Node& node = *twin->second;
    LayerPair pair;
    pair.result.name = twin->first;
    pair.result.op_type = layer.op_type;
    pair.result.input = reference_[layer.input(0)].name;
    pair.step_name = label(quantized_, node);
    pair.expected_output = reference_[layer.output()].name;
    // The name also finds the end of a BatchNormalization that only the reference has folded.
    const ValueId output = find(pair.expected_output).value_or(node.output());
    pair.actual_output = output;
    if (!isolate(layer, node, output, pair)) return std::nullopt;
    return pair;
  }

 private:
  std::optional<ValueId> find(const std::string& name) const {
    const auto entry = values_.find(name);
    return entry == values_.end() ? std::nullopt : std::optional(entry->second);
  }

  /// The DequantizeLinear with one constant scale that produces a value, if there is one.
  const Node* static_dequantizer(ValueId value) const {
    const NodeId id = uses_.producer(value);
    if (id == NodeId::None || !quantized_[id].is("DequantizeLinear")) return nullptr;
    const Tensor* scale = quantized_.constant(quantized_[id].input(1));
    return scale && quantized_.constant(quantized_[id].input(2)) ? &quantized_[id] : nullptr;
  }

  ValueRange covered_range(const Node& dequantize) const {
    const Tensor& zero = *quantized_.constant(dequantize.input(2));
    const double scale = number_at(*quantized_.constant(dequantize.input(1)));
    const Range codes = code_range(zero.type());
    return {static_cast<float>((codes.low - number_at(zero)) * scale),
            static_cast<float>((codes.high - number_at(zero)) * scale)};
  }

  /// Cuts the layer out, so that it can be fed the reference's inputs.
  bool isolate(const Node& layer, const Node& twin, ValueId output, LayerPair& pair) const {
    std::map<ValueId, std::pair<std::string, const Node*>> entries;
    std::set<ValueId> known;
    for (size_t i = 0; i < layer.inputs.size(); ++i) {
      if (layer.inputs[i] == ValueId::None || reference_.constant(layer.inputs[i])) continue;
      const std::string& name = reference_[layer.inputs[i]].name;
      const Node* dequantize = static_dequantizer(twin.input(i));
      const ValueId entry = dequantize ? dequantize->input(0) : find(name).value_or(twin.input(i));
      if (dequantize && i == 0) pair.result.quantized = covered_range(*dequantize);
      entries[entry] = {name, dequantize};
      known.insert(entry);
    }
    Graph part = slice_nodes(quantized_, uses_, known, {output});
    const std::vector<ValueId> old_ids = take_values(part, quantized_.values);
    for (ValueId& input : part.inputs) {
      const auto entry = entries.find(old_ids[index_of(input)]);
      if (entry == entries.end()) return false;
      const auto& [name, dequantize] = entry->second;
      pair.inputs.push_back(name);
      if (dequantize) {
        Node quantize = *dequantize;
        quantize.op_type = "QuantizeLinear";
        quantize.outputs = {input};
        quantize.inputs[0] = input = part.add_value(name);
        for (ValueId& parameter : std::span(quantize.inputs).subspan(1)) {
          parameter =
              part.add_constant(quantized_[parameter].name, *quantized_.constant(parameter));
        }
        part.nodes.insert(part.nodes.begin(), quantize);
      }
      part[input].type = DataType::Float32;
    }
    pair.alone = std::move(part);
    return true;
  }

  const Graph& reference_;
  const Graph& quantized_;
  const Uses uses_;
  std::map<std::string, ValueId> values_;
  std::map<std::string, const Node*> layers_;
};

void draw_histogram(const TensorStatistics& statistics, LayerComparison& layer) {
  constexpr int kBars = 64;
  if (statistics.range.empty()) return;
  const auto [low, high] = statistics.range;
  layer.seen = {low, high};
  layer.histogram.resize(kBars);
  for (int bin = -Histogram::kLastBin; bin <= Histogram::kLastBin; ++bin) {
    const double value = bin * double{statistics.histogram.width()};
    const double place = high > low ? (value - low) / (double{high} - low) * kBars : 0;
    layer.histogram[static_cast<size_t>(std::clamp(place, 0.0, kBars - 1.0))] +=
        statistics.histogram.count(bin);
  }
}

using Steps = std::multimap<std::string, StepInfo>;

void describe_step(const Steps& steps, const Record& record, LayerPair& pair) {
  LayerComparison& layer = pair.result;
  for (auto [entry, end] = steps.equal_range(pair.step_name); entry != end; ++entry) {
    const StepInfo& step = entry->second;
    if (!layer.kernel.empty() && step.multiply_adds == 0) continue;
    layer.provider = step.provider;
    layer.kernel = step.kernel;
    layer.milliseconds = step.milliseconds;
    layer.reason = step.provider == "int8" ? "" : step.reason;
  }
  if (const auto why = record.float_layers.find(layer.name); why != record.float_layers.end()) {
    layer.reason = why->second;
  }
}

/// Outputs, unlike observed values, survive the passes that move a quantizer above a layer's end.
Graph with_layer_outputs(Graph quantized, std::span<const LayerPair> pairs) {
  quantized.outputs.clear();
  for (const LayerPair& pair : pairs) quantized.outputs.push_back(pair.actual_output);
  return quantized;
}

/// Runs both models and each isolated layer on one item at a time, all within one memory budget.
class LayerMeter {
 public:
  LayerMeter(const Graph& reference, const Graph& quantized, std::span<LayerPair> pairs,
             const EngineFactory& engines)
      : pairs_(pairs),
        engines_(engines),
        budget_(std::make_shared<MemoryBudget>(engines.options().limits.max_memory)),
        errors_(pairs.size()),
        keeper_([this](const std::string& value) { return expected_.contains(value); },
                [this](const std::string& value, const Tensor& tensor) {
                  const BudgetScope scope(budget_);
                  expected_[value] = tensor.clone();
                }),
        reference_(engines.engine(reference, &keeper_, budget_)),
        quantized_(engines.engine(with_layer_outputs(quantized, pairs), nullptr, budget_)) {
    for (LayerPair& pair : pairs) {
      for (const std::string& input : pair.inputs) expected_[input];
      expected_[pair.expected_output];
    }
  }

  void add(const Tensors& item) {
    Tensors actual, alone;
    for (auto& [name, tensor] : expected_) tensor = {};
    engines_.run(reference_, item, alone);
    engines_.run(quantized_, item, actual);
    for (size_t i = 0; i < pairs_.size(); ++i) {
      LayerPair& pair = pairs_[i];
      errors_[i].accumulated.add(expected_[pair.expected_output], std::exchange(actual[i], {}));
      Tensors inputs;
      for (const std::string& name : pair.inputs) inputs.push_back(expected_[name]);
      const auto is_float = [](const Tensor& t) { return t.type() == DataType::Float32; };
      if (!std::ranges::all_of(inputs, is_float)) continue;
      // An engine holds an arena and packed weights, so only one layer's lives at a time.
      alone.clear();
      engines_.run(engines_.engine(pair.alone, nullptr, budget_), inputs, alone);
      const Tensor& expected = expected_[pair.expected_output];
      errors_[i].own.add(expected, alone[0]);
      pair.interchangeable =
          alone[0].type() == expected.type() && alone[0].shape() == expected.shape();
      statistics_.add(pair.result.name, inputs.empty() ? Tensor() : expected_[pair.result.input],
                      true);
    }
  }

  void write_results() const {
    for (size_t i = 0; i < pairs_.size(); ++i) {
      LayerComparison& layer = pairs_[i].result;
      layer.sqnr_db = errors_[i].accumulated.decibels();
      layer.alone_sqnr_db = errors_[i].own.decibels();
      const TensorStatistics* input = statistics_.find(layer.name);
      pairs_[i].measured = input != nullptr;
      if (input) draw_histogram(*input, layer);
    }
  }

 private:
  struct Errors {
    SignalAndNoise accumulated;
    SignalAndNoise own;
  };

  const std::span<LayerPair> pairs_;
  const EngineFactory& engines_;
  const std::shared_ptr<MemoryBudget> budget_;
  std::vector<Errors> errors_;
  std::map<std::string, Tensor> expected_;
  StatisticsTable statistics_;  ///< Of the inputs, by the name of the layer that reads them.
  Watcher keeper_;
  const Engine reference_;
  const Engine quantized_;
};

/// Where the values of all the layers do not fit in memory together, takes half at a time.
void measure_layers(const Graph& reference, const Graph& quantized, std::span<LayerPair> pairs,
                    const std::vector<Tensors>& items, const EngineFactory& engines) {
  try {
    LayerMeter meter(reference, quantized, pairs, engines);
    engines.begin("comparing layers", items.size());
    for (size_t i = 0; i < items.size(); ++i) {
      meter.add(items[i]);
      engines.report("comparing layers", i + 1, items.size());
    }
    return meter.write_results();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::LimitExceeded || pairs.size() == 1) throw;
  }
  measure_layers(reference, quantized, pairs.first(pairs.size() / 2), items, engines);
  measure_layers(reference, quantized, pairs.subspan(pairs.size() / 2), items, engines);
}

/// Those of the first `count` usable samples.
std::vector<Tensors> first_items(const Graph& graph, const Samples& data, size_t count,
                                 const EngineFactory& engines) {
  BatchSplitter splitter(graph, engines);
  std::vector<Tensors> items;
  for (size_t i = 0, done = 0; i < data.size() && done < count; ++i) {
    const Feeds feeds = data.read(i);
    if (feeds.empty()) continue;
    ++done;
    for (Tensors& item : splitter.split(feeds)) {
      for (Tensor& input : item) input = input.clone();  // The reader may reuse its memory.
      items.push_back(std::move(item));
    }
  }
  return items;
}

}  // namespace

std::vector<LayerComparison> compare_layers(const std::filesystem::path& reference,
                                            const std::filesystem::path& quantized,
                                            const Samples& data, size_t count,
                                            const OutputKinds& kinds,
                                            const EngineFactory& engines) {
  constexpr int kTimedRuns = 5;
  Graph graph = engines.load(reference).graph;
  Model other = engines.load(quantized);
  other.graph = graph_to_run(other);
  const auto stored = other.metadata.find(kQuantizationKey);
  const Record record =
      stored == other.metadata.end() ? Record{} : Record::from_json(stored->second);
  prepare(graph);
  // Equalized alike, the two models have the same values inside.
  if (!is_quantized(graph)) apply_gains(graph, record.gains);
  prepare(other.graph);

  std::vector<LayerPair> pairs;
  const LayerMatcher matcher(graph, other.graph);
  for (const Node& node : graph.nodes) {
    std::optional<LayerPair> pair = is_layer(node) ? matcher.match(node) : std::nullopt;
    if (pair) pairs.push_back(std::move(*pair));
  }
  const std::vector<Tensors> items = first_items(graph, data, count, engines);
  if (pairs.empty() || items.empty()) return {};
  measure_layers(graph, other.graph, pairs, items, engines);
  std::vector<StandIn> stand_ins;
  for (LayerPair& pair : pairs) {
    if (!pair.interchangeable) continue;
    stand_ins.push_back({pair.alone, pair.inputs, pair.expected_output, pair.result});
  }
  measure_effects(graph, other.graph, stand_ins, items, kinds, engines);

  Steps steps;
  for (const StepInfo& step : engines.engine(other.graph).steps(items[0], kTimedRuns)) {
    steps.emplace(step.name, step);
  }
  std::vector<LayerComparison> layers;
  for (LayerPair& pair : pairs) {
    if (!pair.measured) continue;
    describe_step(steps, record, pair);
    layers.push_back(std::move(pair.result));
  }
  return layers;
}

}  // namespace octet::quant
