#include "quant/driver/engine_factory.h"

#include <algorithm>

#include "ops/op.h"
#include "runtime/fail.h"
#include "runtime/graph/subgraphs.h"
#include "session/read_within.h"

namespace octet::quant {
namespace {

void check_declaration(const Value& input, const Tensor& tensor) {
  const Shape& given = tensor.shape();
  Shape declared = input.shape.value_or(given);
  for (size_t axis = 0; axis < std::min(declared.size(), given.size()); ++axis) {
    // A model fixed to one item can take a batch item by item.
    if (declared[axis] < 0 || (axis == 0 && declared[0] == 1 && given.size() > 1 && given[0] > 1)) {
      declared[axis] = given[axis];
    }
  }
  if (tensor.type() != input.type || declared != given) {
    fail(ErrorCode::InvalidArgument, "input '{}' must be {} of shape {}, but is {} of shape {}",
         input.name, to_string(input.type), to_string(input.shape.value_or(given)),
         to_string(tensor.type()), to_string(given));
  }
}

void seed_random_nodes(Graph& outermost) {
  const auto is_unseeded = [](const Node& node) {
    return has_trait(node, Trait::Random) && !node.attributes.has("seed");
  };
  const auto draws = [&](const Graph& g) { return std::ranges::any_of(g.nodes, is_unseeded); };
  if (!any_graph(outermost, draws)) return;
  edit_graphs(outermost, [&](Graph& graph) {
    for (Node& node : graph.nodes) {
      if (!is_unseeded(node)) continue;
      constexpr int64_t kExactInFloat = 16'777'213;
      int64_t seed = 0;
      for (const unsigned char c : label(graph, node)) seed = (seed * 257 + c) % kExactInFloat;
      node.attributes.set("seed", node.is("Dropout") ? Attribute(seed) : static_cast<float>(seed));
    }
  });
}

}  // namespace

EngineFactory::EngineFactory(int threads, std::optional<Isa> isa, const Limits& limits,
                             Progress progress)
    : progress_(std::move(progress)) {
  options_.isa = isa;
  options_.limits = limits;
  options_.thread_pool = make_thread_pool(threads);
}

Model EngineFactory::load(const std::filesystem::path& model) const {
  return load_within(options_.limits, model);
}

Engine EngineFactory::engine(Graph graph, Observer* observer,
                             std::shared_ptr<MemoryBudget> budget) const {
  seed_random_nodes(graph);
  SessionOptions options = options_;
  options.observer = observer;
  return {std::move(graph), options, std::move(budget)};
}

void EngineFactory::report(std::string_view stage, size_t done, size_t total) const {
  if (!progress_) return;
  last_ = {std::string(stage), done, total};
  progress_(stage, done, total);
}

void EngineFactory::begin(std::string_view stage, size_t total) const {
  last_ = {std::string(stage), 0, total};
}

void EngineFactory::run(const Engine& engine, std::span<const Tensor> inputs,
                        Tensors& outputs) const {
  constexpr std::chrono::milliseconds kPause(100);
  if (!progress_ || std::this_thread::get_id() != caller_) return engine.run(inputs, outputs);
  const auto repeat_report = [&] {
    if (std::chrono::steady_clock::now() - last_.time > kPause) {
      report(std::string(last_.stage), last_.done, last_.total);
    }
    return false;
  };
  engine.run(inputs, outputs, {repeat_report});
}

void EngineFactory::watch(std::string_view stage, const Graph& graph,
                          std::span<const Tensors> items, Watcher watcher) const {
  const Engine watched = engine(graph, &watcher);
  Tensors outputs;
  begin(stage, items.size());
  for (size_t i = 0; i < items.size(); ++i) {
    run(watched, items[i], outputs);
    report(stage, i + 1, items.size());
  }
}

Tensors order_feeds(const Graph& graph, const Feeds& feeds) {
  Tensors inputs;
  for (const ValueId id : graph.inputs) {
    const auto feed = std::find_if(feeds.begin(), feeds.end(),
                                   [&](const NamedTensor& f) { return f.name == graph[id].name; });
    if (feed == feeds.end()) {
      fail(ErrorCode::InvalidArgument, "input '{}' is missing", graph[id].name);
    }
    check_declaration(graph[id], feed->tensor);
    inputs.push_back(feed->tensor);
  }
  if (feeds.size() != inputs.size()) {
    fail(ErrorCode::InvalidArgument, "it has {} tensors, but the model takes {}", feeds.size(),
         inputs.size());
  }
  return inputs;
}

Feeds name_feeds(const Graph& graph, const Tensors& inputs) {
  Feeds feeds;
  for (size_t i = 0; i < inputs.size(); ++i)
    feeds.push_back({graph[graph.inputs[i]].name, inputs[i]});
  return feeds;
}

size_t read_samples(const Samples& samples, const EngineFactory& engines, std::string_view stage,
                    const std::function<void(size_t index, const Feeds&)>& use) {
  size_t usable = 0;
  if (!stage.empty()) engines.begin(stage, samples.size());
  for (size_t i = 0; i < samples.size(); ++i) {
    if (const Feeds feeds = samples.read(i); !feeds.empty()) {
      ++usable;
      try {
        use(i, feeds);
      } catch (const Error& error) {
        fail_within(samples.name(i), error);
      }
    }
    if (!stage.empty()) engines.report(stage, i + 1, samples.size());
  }
  if (usable == 0) {
    fail(ErrorCode::InvalidArgument, "{}",
         samples.size() == 0 ? "there are no samples" : "none of the samples could be read");
  }
  return usable;
}

}  // namespace octet::quant
