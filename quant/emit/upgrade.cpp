// Raising a model from opset 7 or later to opset 13. Only these operators changed their spelling or
// their meaning on the way; the others only gained types and optional attributes.

#include <algorithm>

#include "ops/passes/editor.h"
#include "ops/passes/passes.h"
#include "ops/passes/qdq.h"
#include "quant/common/opsets.h"
#include "quant/emit/prepare.h"
#include "runtime/fail.h"
#include "runtime/graph/subgraphs.h"
#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

/// Attributes that became inputs, after the first, in this order.
struct Moved {
  std::string_view op_type;
  int opset;
  std::array<std::string_view, 3> attributes;
};

constexpr Moved kMoved[] = {
    {"Clip", 11, {"min", "max"}}, {"Pad", 11, {"pads", "value"}},
    {"ReduceSum", 13, {"axes"}},  {"Slice", 10, {"starts", "ends", "axes"}},
    {"Split", 13, {"split"}},     {"Squeeze", 13, {"axes"}},
    {"TopK", 10, {"k"}},          {"Unsqueeze", 13, {"axes"}},
    {"Upsample", 9, {"scales"}},
};

Tensor to_tensor(std::string_view name, const Attribute& attribute) {
  if (const auto* x = std::get_if<float>(&attribute)) return make_scalar(*x);
  if (const auto* x = std::get_if<int64_t>(&attribute)) return make_tensor<int64_t>({1}, {*x});
  if (const auto* x = std::get_if<std::vector<float>>(&attribute)) {
    return make_tensor({std::ssize(*x)}, *x);
  }
  if (const auto* x = std::get_if<std::vector<int64_t>>(&attribute)) {
    return make_tensor({std::ssize(*x)}, *x);
  }
  fail(ErrorCode::InvalidModel, "attribute '{}' has the wrong type", name);
}

void move_attributes(const Moved& moved, Node& node, Editor& editor) {
  const Attributes given = node.attributes;
  for (const auto& [name, attribute] : given.entries()) {
    const auto* place = std::find(moved.attributes.begin(), moved.attributes.end(), name);
    if (name.empty() || place == moved.attributes.end()) continue;
    const auto input = static_cast<size_t>(place - moved.attributes.begin()) + 1;
    editor.set_input(node, input,
                     editor.add_constant(node.output(), "_" + name, to_tensor(name, attribute)));
    node.attributes.erase(name);
  }
}

/// The old operators round a position down on an axis that grows, and up on one that shrinks.
bool shrinks(const Graph& graph, const Node& resize) {
  const Tensor* given = graph.constant(resize.input(2));
  if (!given || resize.attributes.text("mode", "nearest") != "nearest") return false;
  const std::vector<float> scales = to_floats(*given);
  if (std::ranges::none_of(scales, [](float s) { return s < 1; })) return false;
  if (std::ranges::any_of(scales, [](float s) { return s > 1; })) {
    fail(ErrorCode::Unsupported,
         "it both grows and shrinks, which opset 13 rounds otherwise; export at opset 11 or later");
  }
  return true;
}

void upgrade_resize(Node& node, Editor& editor) {
  const Graph& graph = editor.graph();
  if (node.opset < 11) {
    node.op_type = "Resize";
    editor.set_inputs(node, {node.input(0), ValueId::None, node.input(1)});
    if (node.attributes.text("mode", "nearest") == "bilinear") {
      node.attributes.set("mode", std::string("linear"));
    }
    node.attributes.set("coordinate_transformation_mode", std::string("asymmetric"));
    node.attributes.set("nearest_mode", std::string(shrinks(graph, node) ? "ceil" : "floor"));
  }
  // An input that is not wanted used to be empty, and is now omitted.
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    const Tensor* constant = graph.constant(node.inputs[i]);
    if (constant && constant->size() == 0) editor.set_input(node, i, ValueId::None);
  }
}

bool is_softmax(const Node& node) { return is_any(node, {"Softmax", "LogSoftmax", "Hardmax"}); }

/// The ranks of values: as calibration saw them, or else as the outermost graph's inputs imply.
class Ranks {
 public:
  Ranks(const Graph& graph, const StatisticsTable& statistics) : statistics_(statistics) {
    const auto is_old_softmax = [](const Node& node) {
      return is_softmax(node) && node.opset < kQuantizedOpset;
    };
    if (std::ranges::none_of(graph.nodes, is_old_softmax)) return;
    std::vector<TensorInfo> inputs;
    for (const ValueId id : graph.inputs) {
      if (!graph[id].shape) return;
      Shape& shape = inputs.emplace_back(TensorInfo{graph[id].type, *graph[id].shape}).shape;
      std::replace(shape.begin(), shape.end(), int64_t{-1}, int64_t{2});
    }
    try {
      for (const Value& value : specialize(graph, inputs).values) {
        if (value.shape) inferred_[value.name] = std::ssize(*value.shape);
      }
    } catch (const Error&) {
      inferred_.clear();  // The model does not take such small inputs.
    }
  }

  std::optional<int64_t> of(const std::string& value) const {
    if (const TensorStatistics* seen = statistics_.find(value)) return std::ssize(seen->shape);
    const auto entry = inferred_.find(value);
    return entry == inferred_.end() ? std::nullopt : std::optional(entry->second);
  }

 private:
  const StatisticsTable& statistics_;
  std::map<std::string, int64_t> inferred_;
};

/// These used to treat every axis from `axis` on as one.
void upgrade_softmax(Node& node, const Ranks& ranks, Editor& editor) {
  const int64_t axis = node.attributes.integer("axis", 1);
  node.attributes.set("axis", int64_t{-1});
  if (axis == -1 || ranks.of(editor.graph()[node.output()].name) == axis + 1) return;
  const ValueId result = node.output();
  const ValueId shape = editor.add("Shape", {node.input(0)}, result, "_shape");
  Node flat = node;
  flat.inputs[0] = editor.add("Flatten", {node.input(0)}, result, "_rows", {{"axis", axis}});
  const ValueId rows = flat.outputs[0] = editor.add_value(result, "_flat");
  editor.add(std::move(flat));
  editor.add_into("Reshape", {rows, shape}, {result});
}

bool has_16_bits(const Graph& graph, const Node& node) {
  const Tensor* zero_point = graph.constant(node.input(2));
  return is_q_or_dq(node) && zero_point && element_size(zero_point->type()) == 2;
}

void upgrade_node(Node& node, const Ranks& ranks, Editor& editor) {
  if (!node.domain.empty() || node.opset >= kQuantizedOpset) return;
  if ((node.is("Scan") && node.opset < 9) || node.opset < 7) {
    fail(ErrorCode::Unsupported, "it is of opset {}, which is too old to quantize", node.opset);
  }
  for (const Moved& moved : kMoved) {
    if (node.is(moved.op_type) && node.opset < moved.opset) move_attributes(moved, node, editor);
  }
  if (is_any(node, {"Resize", "Upsample"})) upgrade_resize(node, editor);
  if (node.is("Scatter")) node.op_type = "ScatterElements";
  if (node.is("Dropout")) node.attributes.erase("ratio");
  if (node.is("BatchNormalization")) node.attributes.erase("spatial");
  node.opset = kQuantizedOpset;
  if (is_softmax(node)) upgrade_softmax(node, ranks, editor);
}

}  // namespace

void upgrade_opset(Model& model, const StatisticsTable& statistics) {
  int& opset = model.opsets[""];
  opset = std::max(opset, kQuantizedOpset);
  const Ranks ranks(model.graph, statistics);
  edit_graphs(model.graph, [&](Graph& graph) {
    Editor editor(graph, kQuantizedOpset);
    editor.sweep([&](NodeId /*id*/, Node& node) {
      upgrade_node(node, ranks, editor);
      spell_newer_operator(editor, node, opset);
    });
    editor.finish();
    for (Node& node : graph.nodes) {
      if (opset < kFirst16BitOpset && has_16_bits(graph, node)) {
        node.domain = kMicrosoftDomain;
        node.opset = 1;
      }
      node.opset = model.opsets.try_emplace(node.domain, node.opset).first->second;
    }
  });
}

}  // namespace octet::quant
