#include "quant/driver/compare.h"

#include <algorithm>
#include <chrono>

#include "ops/passes/quantized_states.h"
#include "quant/driver/judge.h"
#include "quant/driver/sample_pool.h"
#include "runtime/fail.h"
#include "runtime/formats/model_files.h"

namespace octet::quant {
namespace {

std::string signature(const Graph& graph, const std::vector<ValueId>& values) {
  std::string text;
  for (const ValueId id : values) {
    text += fmt::format("{}'{}'", text.empty() ? "" : ", ", graph[id].name);
  }
  return text;
}

void require_same_ends(const Graph& a, const Graph& b) {
  if (a.outputs.size() != b.outputs.size()) {
    fail(ErrorCode::InvalidArgument, "the models have different outputs: {} against {}",
         signature(a, a.outputs), signature(b, b.outputs));
  }
  if (signature(a, a.inputs) != signature(b, b.inputs)) {
    fail(ErrorCode::InvalidArgument, "the models have different inputs: {} against {}",
         signature(a, a.inputs), signature(b, b.inputs));
  }
  for (size_t i = 0; i < a.outputs.size(); ++i) {
    const std::optional<Shape>& x = a[a.outputs[i]].shape;
    const std::optional<Shape>& y = b[b.outputs[i]].shape;
    const auto agree = [](int64_t m, int64_t n) { return m < 0 || n < 0 || m == n; };
    if (x && y && !std::equal(x->begin(), x->end(), y->begin(), y->end(), agree)) {
      fail(ErrorCode::InvalidArgument, "output '{}' has shape {} in one model and {} in the other",
           a[a.outputs[i]].name, to_string(*x), to_string(*y));
    }
  }
}

/// The fastest in a quarter of a second of warm runs, which other work on the machine moves least.
double time_runs(const Engine& engine, const Tensors& inputs, const EngineFactory& engines) {
  using Clock = std::chrono::steady_clock;
  constexpr int kFewestRuns = 7;
  constexpr int kMostRuns = 50;
  Tensors outputs;
  engines.run(engine, inputs, outputs);
  Clock::duration fastest = Clock::duration::max();
  const Clock::time_point deadline = Clock::now() + std::chrono::milliseconds(250);
  for (int run = 0; run < kFewestRuns || (run < kMostRuns && Clock::now() < deadline); ++run) {
    const Clock::time_point start = Clock::now();
    engines.run(engine, inputs, outputs);
    fastest = std::min(fastest, Clock::now() - start);
  }
  return std::chrono::duration<double, std::milli>(fastest).count();
}

void note_change(size_t index, const Readings& readings, const Tensors& expected,
                 const Tensors& actual, std::vector<ChangedSample>& changed) {
  size_t i = 0;
  for (; i < expected.size(); ++i) {
    const OutputKind kind = readings.outputs[i].kind;
    const bool one_decision = kind == OutputKind::Decisions && expected[i].size() == 1;
    if (kind == OutputKind::Classes || kind == OutputKind::Tokens || one_decision) break;
  }
  if (i == expected.size() || (!changed.empty() && changed.back().index == index)) return;
  const std::vector<int64_t> before = top_classes(readings.outputs[i], expected[i]);
  const std::vector<int64_t> after = top_classes(readings.outputs[i], actual[i]);
  const auto [a, b] = std::mismatch(before.begin(), before.end(), after.begin(), after.end());
  if (a != before.end() && b != after.end()) changed.push_back({index, *a, *b});
}

}  // namespace

ComparedOutputs compare_outputs(const std::filesystem::path& reference,
                                const std::filesystem::path& quantized, const Samples& data,
                                const OutputKinds& kinds, const EngineFactory& engines) {
  constexpr size_t kWorstSamples = 8;
  const Graph graph = engines.load(reference).graph;
  Model model = engines.load(quantized);
  const Graph other = graph_to_run(model);
  require_same_ends(graph, other);
  const Engine first = engines.engine(graph);
  const Engine second = engines.engine(other);
  BatchSplitter splitter(graph, engines);

  Comparison result;
  result.reference.file_bytes = model_bytes(reference);
  result.quantized.file_bytes = model_bytes(quantized);
  engines.begin("comparing", data.size());
  const std::shared_ptr<const Readings> readings = read_outputs(graph, first, data, kinds, engines);
  OutputError error(readings, kWorstSamples);
  Tensors expected, actual;
  result.samples = read_samples(data, engines, "comparing", [&](size_t index, const Feeds& feeds) {
    for (const Tensors& item : splitter.split(feeds)) {
      engines.run(first, item, expected);
      engines.run(second, order_feeds(other, name_feeds(graph, item)), actual);
      error.add(index, image_size(item), expected, actual);
      note_change(index, *readings, expected, actual, result.changed);
      if (result.reference.milliseconds > 0) continue;
      result.reference.milliseconds = time_runs(first, item, engines);
      result.quantized.milliseconds = time_runs(second, item, engines);
    }
  });
  result.top1_agreement = error.top1_agreement();
  result.mean_kl = error.mean_kl();
  result.sqnr_db = error.sqnr_db();
  result.outputs = error.outputs();
  return {std::move(result), error.collapse()};
}

}  // namespace octet::quant

namespace octet {

Comparison compare(const std::filesystem::path& reference, const std::filesystem::path& quantized,
                   const Samples& data, const CompareOptions& options) {
  const quant::EngineFactory engines(options.threads, options.isa, options.limits,
                                     options.progress);
  Comparison result =
      quant::compare_outputs(reference, quantized, data, options.output_kinds, engines).comparison;
  if (options.layer_samples > 0) {
    result.layers = quant::compare_layers(reference, quantized, data, options.layer_samples,
                                          options.output_kinds, engines);
  }
  return result;
}

}  // namespace octet
