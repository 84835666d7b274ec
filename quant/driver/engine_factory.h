#pragma once

// What the drivers of quantize and compare run their graphs with.

#include <octet/samples.h>

#include <chrono>
#include <functional>
#include <thread>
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
  /// Random operators get a seed from their names, so that every engine draws the same numbers.
  /// Engines that are given one `budget` stay within it together.
  Engine engine(Graph graph, Observer* observer = nullptr,
                std::shared_ptr<MemoryBudget> budget = nullptr) const;
  void report(std::string_view stage, size_t done, size_t total) const;
  /// Sets what `run` reports until the next `report`.
  void begin(std::string_view stage, size_t total) const;
  /// Repeats the last report now and then, so that the callback can abandon a long run.
  void run(const Engine& engine, std::span<const Tensor> inputs, Tensors& outputs) const;

  /// Runs the graph on each item, for the observer's sake.
  void watch(std::string_view stage, const Graph& graph, std::span<const Tensors> items,
             Watcher watcher) const;

 private:
  struct Report {
    std::string stage = "running the model";
    size_t done = 0;
    size_t total = 1;
    std::chrono::steady_clock::time_point time = std::chrono::steady_clock::now();
  };

  SessionOptions options_;
  Progress progress_;
  std::thread::id caller_ = std::this_thread::get_id();
  mutable Report last_;
};

/// Each feed as the graph's input of that name, checked against its declaration. The first
/// dimension is left to the caller.
Tensors order_feeds(const Graph& graph, const Feeds& feeds);

Feeds name_feeds(const Graph& graph, const Tensors& inputs);

/// Calls `use` with each usable sample, naming the sample in any error. Returns how many there
/// were, and throws if there were none. An empty `stage` is not reported.
size_t read_samples(const Samples& samples, const EngineFactory& engines, std::string_view stage,
                    const std::function<void(size_t index, const Feeds&)>& use);

}  // namespace octet::quant
