#include "session/partitioner.h"

#include <algorithm>
#include <utility>

#include "ops/common/checks.h"
#include "ops/op.h"
#include "ops/params/grouped_attention.h"
#include "ops/params/panels.h"
#include "runtime/fail.h"
#include "session/dynamic_shapes.h"
#include "session/executor.h"

namespace octet {
namespace {

std::vector<Operand> plain_operands(const std::vector<ValueId>& values) {
  std::vector<Operand> operands;
  for (const ValueId value : values) operands.push_back({value});
  return operands;
}

class Partitioner final : public ClaimContext {
 public:
  Partitioner(Matching& matching, const ShapeTable& shapes, const Nesting& nesting)
      : matching_(matching),
        graph_(matching.graph),
        environment_(matching.environment),
        shapes_(shapes),
        nesting_(nesting),
        uses_(graph_),
        shape_sources_(classify_shape_sources(graph_, shapes)),
        values_(graph_.values.size()),
        claimed_(graph_.nodes.size()),
        scheduled_(graph_.nodes.size()) {
    for (size_t i = 0; i < graph_.nodes.size(); ++i)
      offerable_.push_back(is_offerable(static_cast<NodeId>(i)));
  }

  std::vector<Step> run(SharedTails& tails) {
    // They cannot change, so they are the constants that they would be if the model had folded
    // them.
    for (size_t i = 0; nesting_.fixed_shapes && i < graph_.values.size(); ++i) {
      if (const auto value = static_cast<ValueId>(i); !uses_.consumers(value).empty()) pin(value);
    }
    std::optional<Tail> tail;
    if (nesting_.tails < kMaxTails && optimizing())
      tail = extract_heavy_tail(graph_, shape_sources_);
    const auto deferred = [&](size_t i) {
      return tail && shape_sources_[i] == ShapeSource::Downstream;
    };

    if (nesting_.observe_inputs) {
      for (const ValueId input : graph_.inputs) ask_observer(input);
    }
    for (size_t i = 0; i < graph_.nodes.size(); ++i) {
      if (deferred(i) || mark_if_derived(static_cast<NodeId>(i))) continue;
      for (const ValueId output : graph_.nodes[i].outputs) ask_observer(output);
    }
    for (size_t i = 0; i < graph_.nodes.size(); ++i) {
      if (!claimed_[i] && !deferred(i)) schedule(make_step(static_cast<NodeId>(i)));
    }

    std::vector<Step> steps = in_running_order();
    if (tail) steps.push_back(tail_step(std::move(*tail), tails));
    drop_unneeded(steps);
    // What is read but computed by no step must be a constant.
    for (const Step& step : steps) {
      for (const Operand& input : step.claim.inputs) derived_constant(input.value);
    }
    for (const ValueId output : graph_.outputs) derived_constant(output);
    for (size_t i = 0; i < graph_.nodes.size(); ++i) {
      if (deferred(i)) forget(graph_.nodes[i]);
    }

    return steps;
  }

  const Graph& graph() const override { return graph_; }
  const Uses& uses() const override { return uses_; }
  ShapeGuards& guards() const override { return matching_.guards; }
  bool model_is_quantized() const override { return matching_.model_is_quantized(); }
  Isa isa() const override { return matching_.isa(); }
  int threads() const override { return matching_.threads(); }
  Layout layout(ValueId value) const override { return values_[index_of(value)].layout; }
  size_t rank(ValueId value) const override { return shapes_[value].size(); }
  bool is_empty(ValueId value) const override { return shapes_[value].elements() == 0; }
  bool known_at_bind(ValueId value) const override {
    return value == ValueId::None || shapes_.elements(value);
  }

  bool readable(ValueId value) const override {
    return shapes_.has_shape(value) && !is_empty(value) && !values_[index_of(value)].fused_away;
  }

  const Tensor* constant(ValueId value) override {
    if (is_short_shape_value(value)) pin(value);
    return derived_constant(value);
  }

  /// Looks at the shape first, lest large weights be dequantized or shape values pinned for
  /// nothing.
  const Tensor* single_constant(ValueId value) override {
    const bool fixed =
        value != ValueId::None && (shapes_.elements(value) || values_[index_of(value)].derived);
    return fixed && is_single(value) ? constant(value) : nullptr;
  }

  bool available(NodeId id) const override {
    return !claimed_[index_of(id)] && offerable_[index_of(id)];
  }

 private:
  struct ValueState {
    Layout layout = Layout::Plain;
    bool derived = false;  ///< Follows from constants, but is computed only if it is needed.
    bool observed = false;
    bool fused_away = false;
  };

  /// Whether the node's only empty inputs are a float decoder's past, as they are for a prompt.
  bool is_first_use_of_cache(const Node& node) const {
    const bool appends = node.is("Concat") && node.inputs.size() == 2 && rank(node.input(0)) > 2 &&
                         axis_attribute(node, rank(node.input(0)), 0) > 1;
    const bool grouped = is_grouped_attention(node);
    if (!appends && !grouped && !node.is("Attention")) return false;
    const size_t past_key = grouped ? size_t{grouped_input::kPastKey} : 4;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId value = node.inputs[i];
      const bool is_past = appends ? i == 0 : i == past_key || i == past_key + 1;
      if (value != ValueId::None && is_empty(value) &&
          (!is_past || type(value) != DataType::Float32 || source(value, "DequantizeLinear"))) {
        return false;
      }
    }
    return true;
  }

  bool is_offerable(NodeId id) const {
    if (shape_sources_[index_of(id)] != ShapeSource::Static) return false;
    const Node& node = graph_[id];
    const auto empty = [&](ValueId value) { return value != ValueId::None && is_empty(value); };
    // Empty constants are how exporters omit an input, as with Resize's `roi`.
    const auto lacks_data = [&](ValueId value) {
      return empty(value) && !(node.is("Resize") && known_at_bind(value) && value != node.input(0));
    };
    return (is_first_use_of_cache(node) || std::ranges::none_of(node.inputs, lacks_data)) &&
           std::ranges::none_of(node.outputs, empty);
  }

  bool optimizing() const { return environment_.options.optimize; }

  std::shared_ptr<const void> find_or_pack(const Tensor& source, const std::string& recipe,
                                           const WeightCache::Make& pack) override {
    return matching_.find_or_pack(source, recipe, pack);
  }

  /// Long enough for a shape or a list of pads, and too short for a mask or a row of positions.
  bool is_short_shape_value(ValueId value) const {
    return shapes_.share(value) && guards().has_at_most(value, Shape::kMaxRank);
  }

  /// Makes a constant of a shape value, for as long as it keeps its elements.
  void pin(ValueId value) {
    if (!shapes_.share(value) || graph_.constant(value)) return;
    graph_[value].constant = *shapes_.share(value);
    graph_[value].shape = shapes_[value];
    ask([value, pinned = shapes_.share(value)](const ShapeTable& now) {
      return identical(*now.elements(value), *pinned);
    });
  }

  const Tensor* derived_constant(ValueId value) {
    if (value != ValueId::None && values_[index_of(value)].derived && !graph_.constant(value)) {
      derive(graph_[uses_.producer(value)]);
    }
    return graph_.constant(value);
  }

  void ask_observer(ValueId value) {
    Observer* observer = environment_.options.observer;
    if (!observer || value == ValueId::None) return;
    // A new shape asks again, as the first one did.
    if (ask([observer, &name = graph_[value].name](const ShapeTable& /*shapes*/) {
          return observer->wants(name);
        })) {
      values_[index_of(value)].observed = true;
      uses_.expose(value);
    }
  }

  bool mark_if_derived(NodeId id) {
    const Node& node = graph_[id];
    const auto known = [&](ValueId value) {
      return known_at_bind(value) || values_[index_of(value)].derived;
    };
    const auto fixed = [&](ValueId value) {
      if (is_short_shape_value(value)) pin(value);
      return !shapes_.share(value) || graph_.constant(value);
    };
    // Anything but dequantized weights and their rearrangements was left unfolded for its size.
    if (shape_sources_[index_of(id)] != ShapeSource::Static ||
        !std::ranges::all_of(node.inputs, known) || has_trait(node, Trait::Random) ||
        !(restores_weights(node) || is_any(node, {"Transpose", "Cast"}) ||
          has_trait(node, Trait::View)) ||
        !std::ranges::all_of(node.inputs, fixed)) {
      return false;
    }
    for (const ValueId output : node.outputs) {
      if (output != ValueId::None) values_[index_of(output)].derived = true;
    }
    return claimed_[index_of(id)] = true;
  }

  void derive(const Node& node) {
    using Tensors = std::vector<Tensor>;
    Tensors inputs;
    for (const ValueId input : node.inputs) {
      inputs.push_back(input == ValueId::None ? Tensor() : *derived_constant(input));
    }
    const auto results = std::static_pointer_cast<const Tensors>(environment_.weights.find_or_make(
        inputs, fmt::format("{} {}", describe(graph_, node), index_of(node.output())),
        [&] { return std::make_shared<const Tensors>(evaluate(node, inputs)); }));
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] == ValueId::None) continue;
      const Tensor& result = (*results)[i];
      graph_[node.outputs[i]].constant =
          Tensor::view(result.type(), result.shape(), result.data(), results);
    }
  }

  Step make_step(NodeId id) {
    const Node& node = graph_[id];
    Step step;
    step.info.provider = "reference";
    if (shape_sources_[index_of(id)] != ShapeSource::Static) {
      step.kind = Step::Kind::Dynamic;

      step.claim.nodes = {id};
      step.claim.inputs = plain_operands(node.inputs);
      step.claim.outputs = plain_operands(node.outputs);
      step.claim.kernel_name = "dynamic";
      step.info.reason = "its shapes are known only at run time";
      return step;
    }
    try {
      if (!optimizing() || !available(id) ||
          !(try_provider("int8", offer_to_int8, id, step) ||
            try_provider("fp32", offer_to_fp32, id, step))) {
        step.claim = claim_for_reference(*this, id);
      }
    } catch (const Error& error) {
      fail_within(describe(graph_, node), error);
    }
    return step;
  }

  bool try_provider(const char* name, Offer (*provider)(ClaimContext&, NodeId), NodeId id,
                    Step& step) {
    Offer offer = provider(*this, id);
    if (auto* declined = std::get_if<Declined>(&offer)) {
      if (provider == offer_to_int8) step.info.reason = std::move(declined->reason);
      return false;
    }
    step.claim = std::move(std::get<Claim>(offer));
    step.info.provider = name;
    return true;
  }

  /// Records the step's claim, and gives it the place of the last of its nodes that needs a value
  /// from another step. That comes before every reader of its outputs.
  void schedule(Step step) {
    const Claim& claim = step.claim;
    const NodeId offered = claim.nodes.front();
    std::vector<NodeId> nodes = claim.nodes;
    std::sort(nodes.begin(), nodes.end());
    std::vector<NodeId> owned;
    const auto made_here = [&](ValueId value) {
      return std::find(owned.begin(), owned.end(), uses_.producer(value)) != owned.end();
    };
    const auto from_another_step = [&](ValueId value) {
      return value != ValueId::None && !made_here(value) && !shapes_.elements(value) &&
             !values_[index_of(value)].derived;
    };
    NodeId place = offered;
    for (const NodeId id : nodes) {
      const Node& node = graph_[id];
      if (id != offered && std::none_of(node.inputs.begin(), node.inputs.end(), made_here)) {
        continue;
      }
      if (std::any_of(node.inputs.begin(), node.inputs.end(), from_another_step)) place = id;
      owned.push_back(id);
      claimed_[index_of(id)] = true;
      for (const ValueId output : node.outputs) {
        if (output != ValueId::None) values_[index_of(output)].fused_away = true;
      }
    }
    for (const Operand& output : claim.outputs) {
      if (output.value == ValueId::None) continue;
      values_[index_of(output.value)].layout = output.layout;
      values_[index_of(output.value)].fused_away = false;
    }
    // A value that this step reads past its consumer must survive later claims.
    for (const Operand& input : claim.inputs) {
      const NodeId producer = uses_.producer(input.value);
      if (producer != NodeId::None && !claimed_[index_of(producer)]) uses_.expose(input.value);
    }
    fill_info(step, nodes);
    scheduled_[index_of(place)] = std::make_unique<Step>(std::move(step));
  }

  void fill_info(Step& step, const std::vector<NodeId>& nodes) const {
    StepInfo& info = step.info;
    info.name = label(graph_, graph_[step.claim.nodes.front()]);
    info.kernel = step.claim.kernel_name;

    for (const NodeId id : nodes) {
      const std::string& type = graph_[id].origin.empty() ? graph_[id].op_type : graph_[id].origin;
      if (std::find(info.ops.begin(), info.ops.end(), type) == info.ops.end()) {
        info.ops.push_back(type);
      }
    }
  }

  std::vector<Step> in_running_order() {
    std::vector<Step> steps;
    const auto observe = [&](ValueId value) {
      if (value == ValueId::None || !values_[index_of(value)].observed) return;
      Step& step = steps.emplace_back();
      step.kind = Step::Kind::Observe;
      step.claim.inputs = {{value}};
      step.info.name = graph_[value].name;
    };
    for (const ValueId input : graph_.inputs) observe(input);
    for (std::unique_ptr<Step>& step : scheduled_) {
      if (!step) continue;
      const std::vector<Operand> outputs = step->claim.outputs;
      steps.push_back(std::move(*step));
      for (const Operand& output : outputs) observe(output.value);
    }
    return steps;
  }

  Step tail_step(Tail tail, SharedTails& tails) {
    Step step;
    step.kind = Step::Kind::Tail;
    step.claim.inputs = plain_operands(tail.inputs);
    step.claim.outputs = plain_operands(tail.outputs);
    step.info.name = label(tail.graph, tail.graph.nodes.front());
    step.info.provider = "reference";
    step.info.kernel = "planned_at_run_time";
    step.info.reason = "its shapes are known only at run time";
    for (const Node& node : tail.graph.nodes) step.info.ops.push_back(node.op_type);
    std::sort(step.info.ops.begin(), step.info.ops.end());
    step.info.ops.erase(std::unique(step.info.ops.begin(), step.info.ops.end()),
                        step.info.ops.end());
    Nesting inner{nesting_.tails + 1, false};
    for (const ValueId input : tail.inputs)
      inner.known_inputs.push_back(rank(input) <= 1 && is_short_shape_value(input));
    std::erase_if(tails, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<Executor>& shared = tails[{std::move(tail.values), inner.known_inputs}];
    // Shape values that were pinned are constants of the tail.
    if (!nesting_.fixed_shapes) matching_.tail = shared.lock();
    if (!matching_.tail) {
      matching_.tail = std::make_unique<Executor>(
          std::make_shared<const Graph>(std::move(tail.graph)), environment_, std::move(inner));
      shared = matching_.tail;
    }
    return step;
  }

  /// Frees what the tail has its own copy of. The node keeps its place, since claims refer to
  /// others.
  void forget(Node& node) {
    for (const ValueId output : node.outputs) {
      if (output != ValueId::None && std::ranges::count(graph_.outputs, output) == 0)
        std::string().swap(graph_[output].name);
    }
    std::exchange(node, {});
  }

  /// Drops the steps of nodes that every consumer looked through.
  void drop_unneeded(std::vector<Step>& steps) const {
    std::vector<bool> needed(graph_.values.size());
    for (const ValueId output : graph_.outputs) needed[index_of(output)] = true;
    const auto is_needed = [&](const Operand& output) {
      return output.value != ValueId::None && needed[index_of(output.value)];
    };
    std::vector<Step> kept;
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
      const auto& outputs = step->claim.outputs;
      if (step->kind != Step::Kind::Observe &&
          std::none_of(outputs.begin(), outputs.end(), is_needed)) {
        continue;
      }
      for (const Operand& input : step->claim.inputs) {
        if (input.value != ValueId::None) needed[index_of(input.value)] = true;
      }
      kept.push_back(std::move(*step));
    }
    std::reverse(kept.begin(), kept.end());
    steps = std::move(kept);
  }

  Matching& matching_;
  Graph& graph_;
  Environment& environment_;
  const ShapeTable& shapes_;
  const Nesting& nesting_;
  Uses uses_;
  std::vector<ShapeSource> shape_sources_;
  std::vector<ValueState> values_;
  std::vector<bool> offerable_;  ///< Found once: a wide Concat is asked about by all its producers.
  std::vector<bool> claimed_;
  std::vector<std::unique_ptr<Step>> scheduled_;  ///< By the node whose place each takes.
};

}  // namespace

void partition(Matching& matching, const ShapeTable& shapes, const Nesting& nesting,
               SharedTails& tails) {
  matching.steps = Partitioner(matching, shapes, nesting).run(tails);
}

}  // namespace octet
