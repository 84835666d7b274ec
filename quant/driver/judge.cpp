#include "quant/driver/judge.h"

#include <algorithm>

#include "ops/passes/passes.h"
#include "ops/passes/quantized_states.h"
#include "quant/driver/sample_pool.h"
#include "runtime/fail.h"

namespace octet::quant {

Shortfall Verdict::against(const AccuracyBudget& budget) const {
  Shortfall worst = error.against(budget);
  const double ratio = budget.max_drop ? top1_drop / std::max(*budget.max_drop, 1e-30) : 0;
  if (ratio <= worst.ratio) return worst;
  return {ratio, ratio <= 1 ? ""
                            : fmt::format("top-1 accuracy drops by {:.4g}, above {:g}", top1_drop,
                                          *budget.max_drop)};
}

std::shared_ptr<const Readings> read_outputs(const Graph& graph, const Engine& engine,
                                             const Samples& samples, const OutputKinds& kinds,
                                             const EngineFactory& engines) {
  require_outputs(graph, kinds);
  Graph simple = graph;
  expand_operators(simple);
  simplify(simple);
  // An empty list of boxes shows nothing of its form, so the longest of a few is taken.
  const size_t tries = std::ranges::any_of(trace_outputs(simple), &Origin::suppressed) ? 8 : 1;
  size_t tried = 0, most = 0;
  const Samples first(
      samples.size(), [&](size_t i) { return tried < tries ? samples.read(i) : Feeds{}; },
      [&](size_t i) { return samples.name(i); });
  BatchSplitter splitter(graph, engines);
  std::shared_ptr<const Readings> readings;
  read_samples(first, engines, "", [&](size_t /*index*/, const Feeds& feeds) {
    ++tried;
    const Tensors inputs = splitter.split(feeds).front();
    Tensors outputs;
    engines.run(engine, inputs, outputs);
    size_t size = 0;
    for (const Tensor& output : outputs) size += output.size();
    if (readings && size <= most) return;
    most = size;
    readings = std::make_shared<Readings>(read_outputs(simple, inputs, outputs, kinds));
  });
  return readings;
}

Judge::Judge(const Graph& reference, Samples samples, std::vector<int64_t> labels,
             const EngineFactory& engines, const OutputKinds& kinds)
    : engines_(engines), samples_(std::move(samples)), labels_(std::move(labels)) {
  const Engine engine = engines.engine(reference);
  read_samples(samples_, engines, "running the float model", [&](size_t index, const Feeds& feeds) {
    const Tensors inputs = order_feeds(reference, feeds);
    engines.run(engine, inputs, expected_.emplace_back(index, Tensors{}).second);
    image_sizes_.push_back(image_size(inputs));
    if (!example_.empty()) return;
    for (const Tensor& input : inputs) example_.push_back(input.clone());
  });
  readings_ = read_outputs(reference, engine, samples_, kinds, engines);
}

Verdict Judge::measure(const Graph& graph, size_t limit) const {
  const Engine engine = engines_.engine(with_quantized_states(graph));
  const auto measured = std::span(expected_).first(std::min(limit, expected_.size()));
  Verdict verdict{OutputError(readings_)};
  Tensors outputs;
  int lost = 0;
  for (const auto& [index, expected] : measured) {
    const Tensors inputs = order_feeds(graph, samples_.read(index));
    engines_.run(engine, inputs, outputs);
    verdict.error.add(index, image_size(inputs), expected, outputs);
    if (labels_.empty()) continue;
    const auto is_right = [this, label = labels_[index]](const Tensors& scores) {
      const std::vector<int64_t> top = top_classes(readings_->outputs.at(0), scores.at(0));
      return !top.empty() && top[0] == label;
    };
    lost += is_right(expected) - is_right(outputs);
  }
  verdict.top1_drop = lost / static_cast<double>(measured.size());
  return verdict;
}

void Judge::require_binding(const AccuracyBudget& budget) const {
  Verdict verdict{OutputError(readings_)};
  for (size_t i = 0; i < expected_.size(); ++i) {
    const auto& [index, expected] = expected_[i];
    verdict.error.add(index, image_sizes_[i], expected, expected);
    // Later samples can add only the first box or positive decision.
    if (!budget.min_iou && readings_->heads.empty()) break;
  }
  verdict.against(budget);
}

}  // namespace octet::quant
