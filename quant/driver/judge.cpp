#include "quant/driver/judge.h"

#include <algorithm>

#include "ops/passes/quantized_states.h"

namespace octet::quant {

Judge::Judge(const Graph& reference, Samples samples, std::vector<int64_t> labels,
             const EngineFactory& engines)
    : engines_(engines), samples_(std::move(samples)), labels_(std::move(labels)) {
  const Engine engine = engines.engine(reference);
  read_samples(samples_, engines, "running the float model", [&](size_t index, const Feeds& feeds) {
    const Tensors inputs = order_feeds(reference, feeds);
    expected_.emplace_back(index, engine.run(inputs));
    if (!example_.empty()) return;
    for (const Tensor& input : inputs) example_.push_back(input.clone());
  });
}

Verdict Judge::measure(const Graph& graph, size_t limit) const {
  const Engine engine = engines_.engine(with_quantized_states(graph));
  const auto measured = std::span(expected_).first(std::min(limit, expected_.size()));
  Verdict verdict;
  Tensors outputs;
  int lost = 0;
  for (const auto& [index, expected] : measured) {
    engine.run(order_feeds(graph, samples_.read(index)), outputs);
    verdict.error.add(expected, outputs);
    if (labels_.empty()) continue;
    const auto is_right = [label = labels_[index]](const Tensors& scores) {
      const std::vector<int64_t> top = top_indices(scores.at(0));
      return !top.empty() && top[0] == label;
    };
    lost += is_right(expected) - is_right(outputs);
  }
  verdict.top1_drop = lost / static_cast<double>(measured.size());
  return verdict;
}

}  // namespace octet::quant
