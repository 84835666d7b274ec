#include <octet/session.h>

#include <algorithm>
#include <array>
#include <memory_resource>

#include "ops/passes/quantized_states.h"
#include "runtime/fail.h"
#include "runtime/formats/onnx_file.h"
#include "runtime/memory_budget.h"
#include "session/engine.h"

namespace octet {
namespace {

std::vector<TensorSpec> specs_of(const Graph& graph, const std::vector<ValueId>& values) {
  std::vector<TensorSpec> specs;
  for (const ValueId id : values) {
    const Value& value = graph[id];
    specs.push_back({value.name, value.type, value.shape, value.dim_names});
    specs.back().dim_names.resize(value.shape ? value.shape->size() : 0);
  }
  return specs;
}

std::string quoted_names(const std::vector<TensorSpec>& specs) {
  std::string names;
  for (const TensorSpec& spec : specs) {
    names += fmt::format("{}'{}'", names.empty() ? "" : ", ", spec.name);
  }
  return names.empty() ? "none" : names;
}

void check_input(const TensorSpec& spec, const Tensor& tensor) {
  if (!tensor.defined()) fail(ErrorCode::InvalidArgument, "input '{}' is missing", spec.name);
  if (spec.type != DataType::Undefined && tensor.type() != spec.type) {
    fail(ErrorCode::InvalidArgument, "input '{}' must be {}, but is {}", spec.name,
         to_string(spec.type), to_string(tensor.type()));
  }
  const auto fits = [](int64_t declared, int64_t given) {
    return declared < 0 || declared == given;
  };
  if (spec.shape && !std::equal(spec.shape->begin(), spec.shape->end(), tensor.shape().begin(),
                                tensor.shape().end(), fits)) {
    fail(ErrorCode::InvalidArgument, "input '{}' must have shape {}, but has {}", spec.name,
         to_string(*spec.shape), to_string(tensor.shape()));
  }
  if (tensor.size() > 0 && tensor.data() == nullptr) {
    fail(ErrorCode::InvalidArgument, "input '{}' points to no memory", spec.name);
  }
  if (tensor.size() > 0 &&
      reinterpret_cast<uintptr_t>(tensor.data()) % element_size(tensor.type()) != 0) {
    fail(ErrorCode::InvalidArgument, "input '{}' is not aligned to its {}-byte elements", spec.name,
         element_size(tensor.type()));
  }
}

/// The feeds, checked and in the model's order. Up to 64 of them need no allocation.
class OrderedFeeds {
 public:
  OrderedFeeds(const std::vector<TensorSpec>& specs, const Feeds& feeds)
      : memory_(storage_.data(), storage_.size()), tensors_(specs.size(), &memory_) {
    for (size_t i = 0; i < feeds.size(); ++i) {
      const NamedTensor& feed = feeds[i];
      const auto named = [&](const TensorSpec& spec) { return spec.name == feed.name; };
      const auto spec = i < specs.size() && named(specs[i])
                            ? specs.begin() + static_cast<ptrdiff_t>(i)
                            : std::find_if(specs.begin(), specs.end(), named);
      if (spec == specs.end()) {
        fail(ErrorCode::InvalidArgument, "the model has no input '{}'; its inputs are {}",
             feed.name, quoted_names(specs));
      }
      Tensor& place = tensors_[spec - specs.begin()];
      if (place.defined()) fail(ErrorCode::InvalidArgument, "input '{}' is given twice", feed.name);
      // ONNX Runtime takes any shape for a scalar, and programs do give it as a list of one.
      const bool is_scalar = spec->shape && spec->shape->empty() && feed.tensor.size() == 1;
      place = is_scalar ? feed.tensor.reshaped({}) : feed.tensor;
    }
    for (size_t i = 0; i < specs.size(); ++i) check_input(specs[i], tensors_[i]);
  }

  std::span<const Tensor> tensors() const { return tensors_; }

 private:
  alignas(Tensor) std::array<std::byte, 64 * sizeof(Tensor)> storage_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::vector<Tensor> tensors_;
};

/// Turns the standard library's ways of saying that memory ran out into ours.
template <typename Work>
auto reporting_exhaustion(const Work& work) {
  constexpr std::string_view kMessage = "out of memory: the system refused an allocation";
  try {
    return work();
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::LimitExceeded, "{}", kMessage);
  } catch (const std::length_error&) {
    fail(ErrorCode::LimitExceeded, "{}", kMessage);
  }
}

}  // namespace

struct Session::State {
  /// `read` takes `ReadLimits` and returns the `Model`.
  template <typename Read>
  static std::unique_ptr<State> load(const SessionOptions& options, const Read& read) {
    return reporting_exhaustion([&] {
      const auto budget = std::make_shared<MemoryBudget>(options.limits.max_memory);
      const BudgetScope scope(budget);
      return std::make_unique<State>(read(ReadLimits{options.limits.max_nesting}), options, budget);
    });
  }

  State(Model model, const SessionOptions& options, const std::shared_ptr<MemoryBudget>& budget)
      : inputs(specs_of(model.graph, model.graph.inputs)),
        outputs(specs_of(model.graph, model.graph.outputs)),
        metadata(model.metadata),
        engine(graph_to_run(model), options, budget) {}

  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  std::map<std::string, std::string> metadata;
  Engine engine;
};

Session::Session(const std::filesystem::path& model, const SessionOptions& options)
    : state_(State::load(options,
                         [&](const ReadLimits& limits) { return load_model(model, limits); })) {}

Session::Session(std::span<const std::byte> model, const SessionOptions& options)
    : state_(State::load(options,
                         [&](const ReadLimits& limits) { return parse_model(model, limits); })) {}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const std::vector<TensorSpec>& Session::inputs() const { return state_->inputs; }
const std::vector<TensorSpec>& Session::outputs() const { return state_->outputs; }
const std::map<std::string, std::string>& Session::metadata() const { return state_->metadata; }
int Session::threads() const { return state_->engine.threads(); }
Isa Session::isa() const { return state_->engine.isa(); }
const PaddingInfo& Session::padding() const { return state_->engine.padding(); }

double Session::binding_milliseconds() const { return state_->engine.binding_milliseconds(); }

std::vector<Tensor> Session::run(const Feeds& feeds, const RunOptions& options) const {
  std::vector<Tensor> results;
  run(feeds, results, options);
  return results;
}

void Session::run(const Feeds& feeds, std::vector<Tensor>& results,
                  const RunOptions& options) const {
  reporting_exhaustion(
      [&] { state_->engine.run(OrderedFeeds(inputs(), feeds).tensors(), results, options); });
}

std::vector<StepInfo> Session::steps(const Feeds& feeds) const {
  return reporting_exhaustion(
      [&] { return state_->engine.steps(OrderedFeeds(inputs(), feeds).tensors()); });
}

std::vector<StepInfo> Session::profile(const Feeds& feeds, int runs) const {
  if (runs < 1) fail(ErrorCode::InvalidArgument, "a profile needs at least 1 run, not {}", runs);
  return reporting_exhaustion(
      [&] { return state_->engine.steps(OrderedFeeds(inputs(), feeds).tensors(), runs); });
}

}  // namespace octet
