#include <octet/quantize.h>

#include <algorithm>

#include "ops/passes/passes.h"
#include "ops/passes/qdq.h"
#include "quant/correct/channel_classes.h"
#include "quant/driver/budget.h"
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
      engines.run(engine, item, outputs);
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

/// Nothing without a budget. Throws if a limit applies to no output, before the long work.
std::optional<Judge> budget_judge(const Job& job, const Samples& calibration,
                                  const QuantizeOptions& options) {
  if (!has_budget(options)) return std::nullopt;
  Judge judge(job.graph(), options.validation.size() > 0 ? options.validation : calibration,
              options.labels, job.engines(), options.output_kinds);
  judge.require_binding(options.budget);
  return judge;
}

void warn_below_floor(QuantizeResult& result, const QuantizeOptions& options) {
  const std::vector<OutputComparison>& outputs = result.check.outputs;
  const auto missed = std::ranges::find_if(
      outputs, [](const OutputComparison& output) { return !output.shortfall.empty(); });
  if (result.collapsed || missed == outputs.end()) return;
  result.warnings.push_back(fmt::format(
      "the result is below the quality floor: {}. {}", missed->shortfall,
      options.all_int8 ? "Without --all-int8, a few layers may go to float"
                       : "An accuracy budget puts as many layers in float as it takes"));
}

/// `fitting` are the items that the candidate's corrections learnt from.
QuantizeResult finish(Job& job, Candidate best, const Samples& checked,
                      std::span<const Tensors> fitting, const std::optional<Judge>& judge,
                      const QuantizeOptions& options) {
  if (judge) {
    const Shortfall missed =
        meet_budget(best, job.target(), options.budget, *judge, fitting, job.engines());
    if (!missed.met()) {
      job.result().warnings.push_back("the budget does not hold even with every layer in float: " +
                                      missed.text);
    }
  }
  job.survey(best.source->statistics);
  const ChannelGains gains = drop_idle_gains(best.quantized, best.source->gains);
  return job.finish(std::move(best.quantized), {best.recipe(), gains}, best.source->statistics,
                    checked);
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
  // The held-back items are too few to tell whether a budget holds.
  const Samples checked =
      keeps_items ? to_samples(job.graph(), has_budget(options) ? data.all : data.held_back)
                  : some_of(calibration);
  const std::optional<Judge> judge = budget_judge(job, checked, options);
  Candidate best = needs_search(options) ? search(plain, job.target(), data, options, job.engines())
                                         : plain_candidate(plain, job.target(), options);
  // A named method or a budget says what the user wants; the floor stands in for both.
  const bool has_floor = options.method == CalibrationMethod::Auto && !has_budget(options);
  if (has_floor && !options.all_int8 && !best.floor.met()) {
    approach_floor(best, job.target(), data, options.output_kinds, job.engines());
  }
  QuantizeResult result = finish(job, std::move(best), checked, data.fitting, judge, options);
  if (has_floor) warn_below_floor(result, options);
  return result;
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
  return finish(job, plain_candidate(source, job.target(), options), {}, {},
                budget_judge(job, {}, options), options);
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
