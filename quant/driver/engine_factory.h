#pragma once

// What the drivers of quantize and compare run their graphs with.

#include <octet/samples.h>

#include <functional>
#include <vector>

#include "runtime/thread_pool.h"
#include "session/engine.h"

namespace octet::quant {

/// The inputs of one run, in the graph's order; or its outputs.
using Tensors = std::vector<Tensor>;

/// An observer made of two functions.
class Watcher : public Observer {
 public:
  using Wants = std::function<bool(const std::string&)>;
  using Observe = std::function<void(const std::string&, const Tensor&)>;

  Watcher(Wants wants, Observe observe) : wants_(std::move(wants)), observe_(std::move(observe)) {}

  bool wants(const std::string& value) override { return wants_(value); }
  void observe(const std::string& value, const Tensor& tensor) override { observe_(value, tensor); }

 private:
  Wants wants_;
  Observe observe_;
};

/// One set of threads for every engine, and somewhere to report progress.
class EngineFactory {
 public:
  EngineFactory(int threads, std::optional<Isa> isa, const Limits& limits, Progress progress);

  ThreadPool& pool() const { return *options_.thread_pool; }
  const SessionOptions& options() const { return options_; }
  Model load(const std::filesystem::path& model) const;
  Engine engine(Graph graph, Observer* observer = nullptr) const;
  void report(std::string_view stage, size_t done, size_t total) const;

  /// Runs the graph on each item, for the observer's sake.
  void watch(std::string_view stage, const Graph& graph, std::span<const Tensors> items,
             Watcher watcher) const;

 private:
  SessionOptions options_;
  Progress progress_;
};

/// Each feed as the graph's input of that name, checked against its declaration. The first
/// dimension is left to the caller.
Tensors order_feeds(const Graph& graph, const Feeds& feeds);

Feeds name_feeds(const Graph& graph, const Tensors& inputs);

/// Calls `use` with each usable sample, naming the sample in any error. Returns how many there
/// were, and throws if there were none.
size_t read_samples(const Samples& samples, const EngineFactory& engines, std::string_view stage,
                    const std::function<void(size_t index, const Feeds&)>& use);

}  // namespace octet::quant
