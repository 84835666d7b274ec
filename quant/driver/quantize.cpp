#include <octet/quantize.h>

#include <algorithm>

#include "ops/passes/passes.h"
#include "ops/passes/qdq.h"
#include "quant/driver/job.h"
#include "quant/driver/sample_pool.h"
#include "quant/driver/search.h"
#include "quant/driver/statistics.h"
#include "quant/emit/prepare.h"
#include "quant/emit/writers.h"
#include "quant/place/selection.h"
#include "runtime/fail.h"
#include "runtime/platform/float_mode.h"
#include "session/read_within.h"

namespace octet {

using namespace quant;

namespace {

/// Runs the graph on every item of every sample, and offers each to `pool` if there is one.
void observe_samples(const Graph& graph, const Samples& samples, Observer& observer,
                     const EngineFactory& engines, SamplePool* pool) {
  BatchSplitter splitter(graph, engines);
  const Engine engine = engines.engine(graph, &observer);
  Tensors outputs;
  read_samples(samples, engines, "calibrating", [&](size_t /*index*/, const Feeds& feeds) {
    for (const Tensors& item : splitter.split(feeds)) {
      engine.run(item, outputs);
      if (pool) pool->offer(item);
    }
  });
}

/// Evenly spaced among the samples, and read only when they are wanted.
Samples some_of(const Samples& samples) {
  constexpr size_t kMost = 64;
  const size_t count = std::min(kMost, samples.size());
  const auto index = [=, all = samples.size()](size_t i) { return i * all / count; };
  return {count, [=](size_t i) { return samples.read(index(i)); },
          [=](size_t i) { return samples.name(index(i)); }};
}

Candidate plain_candidate(std::shared_ptr<const Calibrated> source, const Target& target,
                          const QuantizeOptions& options) {
  Candidate candidate{std::move(source), {range_method(options)}};
  candidate.quantized =
      write_qdq(candidate.source->graph, candidate.source->statistics, target, candidate.tuning);
  return candidate;
}

QuantizeResult finish(Job& job, Candidate best, const Samples& checked,
                      const QuantizeOptions& options) {
  if (has_budget(options)) {
    const Samples& samples = options.validation.size() > 0 ? options.validation : checked;
    const Judge judge(job.graph(), samples, options.labels, job.engines());
    if (!meet_budget(best, job.target(), options.budget, judge, job.engines())) {
      job.result().warnings.emplace_back("the budget does not hold even with every layer in float");
    }
  }
  job.survey(best.source->statistics);
  return job.finish(std::move(best.quantized), {best.recipe(), best.source->gains},
                    best.source->statistics, checked);
}

/// Statistics of another model would otherwise leave every layer in float.
void require_statistics(const Graph& graph, const StatisticsTable& statistics) {
  for (const Node& node : graph.nodes) {
    const Tensor* weights = is_layer(node) ? graph.constant(node.input(1)) : nullptr;
    if (weights && weights->type() == DataType::Float32 && node.input(0) != ValueId::None &&
        !statistics.find(graph[node.input(0)].name)) {
      fail(ErrorCode::InvalidArgument, "the statistics lack tensor '{}': are they of this model?",
           graph[node.input(0)].name);
    }
  }
}

}  // namespace

QuantizeResult quantize(const std::filesystem::path& model, const Samples& calibration,
                        const std::filesystem::path& output, const QuantizeOptions& options) {
  const KernelFloatMode mode;
  Job job(model, output, options);
  const auto plain = std::make_shared<Calibrated>(Calibrated{job.graph(), {}});
  const std::set<std::string> fused = fused_values(job.graph(), job.target().profile);
  const bool histograms = options.method != CalibrationMethod::MinMax;
  Watcher watcher([&](const std::string& value) { return !fused.contains(value); },
                  [&](const std::string& value, const Tensor& tensor) {
                    plain->statistics.add(value, tensor, histograms);
                  });
  SamplePool pool;
  const bool keeps_items = needs_search(options) || has_budget(options);
  observe_samples(job.graph(), calibration, watcher, job.engines(), keeps_items ? &pool : nullptr);

  const SearchData data = hold_back(pool.items());
  Candidate best = needs_search(options) ? search(plain, job.target(), data, options, job.engines())
                                         : plain_candidate(plain, job.target(), options);
  // The held-back items are too few to tell whether a budget holds.
  const std::vector<Tensors>& checked = has_budget(options) ? data.all : data.held_back;
  return finish(job, std::move(best),
                keeps_items ? to_samples(job.graph(), checked) : some_of(calibration), options);
}

CalibrationStatistics calibrate(const std::filesystem::path& model, const Samples& calibration,
                                const QuantizeOptions& options) {
  const KernelFloatMode mode;
  const EngineFactory engines(options.threads, options.isa, options.limits, options.progress);
  Graph graph = engines.load(model).graph;
  prepare(graph);
  CalibrationStatistics statistics;
  observe_samples(graph, calibration, statistics, engines, nullptr);
  return statistics;
}

QuantizeResult quantize(const std::filesystem::path& model, const CalibrationStatistics& statistics,
                        const std::filesystem::path& output, const QuantizeOptions& options) {
  const KernelFloatMode mode;
  refuse_corrections(options);
  if (has_budget(options) && options.validation.size() == 0) {
    fail(ErrorCode::InvalidArgument, "an accuracy budget needs samples to measure on");
  }
  Job job(model, output, options);
  const auto source =
      std::make_shared<Calibrated>(Calibrated{job.graph(), StatisticsAccess::snapshot(statistics)});
  require_statistics(source->graph, source->statistics);
  return finish(job, plain_candidate(source, job.target(), options), {}, options);
}

void remove_quantizers(const std::filesystem::path& model, const std::vector<NodeSelector>& nodes,
                       const std::filesystem::path& output, const Limits& limits) {
  const KernelFloatMode mode;
  Model loaded = load_source_within(limits, model, output);
  if (!is_quantized(loaded.graph)) {
    fail(ErrorCode::InvalidArgument, "{} is not quantized", model.string());
  }
  simplify(loaded.graph);
  std::set<std::string> keys;
  for (const NodeSelector& selector : nodes) keys.merge(select_nodes(loaded.graph, selector));
  if (!strip_quantizers(loaded.graph, keys)) {
    fail(
        ErrorCode::InvalidArgument,
        "no QuantizeLinear or DequantizeLinear stands around those nodes; is {} in the QDQ format?",
        model.string());
  }
  upgrade_opset(loaded, {});
  save_model(loaded, output);
}

}  // namespace octet
