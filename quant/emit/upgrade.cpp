// Raising a model from opset 7 or later to opset 13. Only these operators changed their spelling or
// their meaning on the way; the others only gained types and optional attributes.

#include <algorithm>

#include "ops/passes/editor.h"
#include "ops/passes/passes.h"
#include "ops/passes/qdq.h"
#include "quant/common/opsets.h"
#include "quant/emit/pools.h"
#include "quant/emit/prepare.h"
#include "quant/emit/upgrade_resize.h"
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

bool is_softmax(const Node& node) { return is_any(node, {"Softmax", "LogSoftmax", "Hardmax"}); }

bool mentions_doubles(const Graph& graph) {
  const auto makes_doubles = [](const Node& node) {
    return std::ranges::any_of(node.attributes.entries(), [](const Attributes::Entry& entry) {
      const auto* tensor = std::get_if<Tensor>(&entry.second);
      const auto* code = std::get_if<int64_t>(&entry.second);
      return (tensor && tensor->type() == DataType::Float64) ||
             (code && (entry.first == "to" || entry.first == "dtype") &&
              *code == static_cast<int64_t>(DataType::Float64));
    });
  };
  return std::ranges::any_of(graph.nodes, makes_doubles) ||
         std::ranges::any_of(graph.values, [](auto& v) { return v.type == DataType::Float64; });
}

/// The ranks and types of values: as calibration saw them, or else as the outermost graph's inputs
/// imply.
class KnownValues {
 public:
  KnownValues(const Graph& graph, const StatisticsTable& statistics)
      : statistics_(statistics), has_doubles_(any_graph(graph, mentions_doubles)) {
    const auto asks = [&](const Node& node) {
      return node.opset < kQuantizedOpset && (has_doubles_ || is_softmax(node));
    };
    if (std::ranges::none_of(graph.nodes, asks)) return;
    std::vector<TensorInfo> inputs;
    for (const ValueId id : graph.inputs) {
      if (!graph[id].shape) return;
      Shape& shape = inputs.emplace_back(TensorInfo{graph[id].type, *graph[id].shape}).shape;
      std::replace(shape.begin(), shape.end(), int64_t{-1}, int64_t{2});
    }
    try {
      for (const Value& value : specialize(graph, inputs).values) {
        if (value.shape) inferred_[value.name] = {value.type, *value.shape};
      }
    } catch (const Error&) {
      inferred_.clear();  // The model does not take such small inputs.
    }
  }

  std::optional<int64_t> rank(const std::string& value) const {
    if (const TensorStatistics* seen = statistics_.find(value)) return std::ssize(seen->shape);
    const auto entry = inferred_.find(value);
    return entry == inferred_.end() ? std::nullopt : std::optional(std::ssize(entry->second.shape));
  }

  /// Of the data of a node that takes only floating-point numbers.
  DataType float_type(const Graph& graph, const Node& node) const {
    if (!has_doubles_) return DataType::Float32;
    for (const ValueId value : {node.input(0), node.output()}) {
      if (value == ValueId::None) continue;
      if (statistics_.find(graph[value].name)) return DataType::Float32;
      const auto entry = inferred_.find(graph[value].name);
      if (entry != inferred_.end()) return entry->second.type;
    }
    fail(ErrorCode::Unsupported,
         "opset 13 needs to know whether it works on float32 or float64, which only a run can "
         "tell; export at opset 11 or later");
  }

 private:
  const StatisticsTable& statistics_;
  bool has_doubles_;
  std::map<std::string, TensorInfo> inferred_;
};

Attributes cast_to(DataType type) { return {{"to", static_cast<int64_t>(type)}}; }

void move_attributes(const Moved& moved, Node& node, const KnownValues& known, Editor& editor) {
  const Attributes given = node.attributes;
  for (const auto& [name, attribute] : given.entries()) {
    const auto* place = std::find(moved.attributes.begin(), moved.attributes.end(), name);
    if (name.empty() || place == moved.attributes.end()) continue;
    Tensor tensor = to_tensor(name, attribute);
    // A bound or a filling was a float whatever the data was, and now has the data's type.
    const auto* number = std::get_if<float>(&attribute);
    if (number && known.float_type(editor.graph(), node) == DataType::Float64)
      tensor = make_scalar<double>(*number);
    editor.set_input(node, static_cast<size_t>(place - moved.attributes.begin()) + 1,
                     editor.add_constant(node.output(), "_" + name, std::move(tensor)));
    node.attributes.erase(name);
  }
}

/// Makes the node work on a matrix, whose rows hold every axis from `axis` on.
void flatten_around(const Node& node, int64_t axis, Editor& editor) {
  const ValueId result = node.output();
  const ValueId shape = editor.add("Shape", {node.input(0)}, result, "_shape");
  Node flat = node;
  flat.inputs[0] = editor.add("Flatten", {node.input(0)}, result, "_rows", {{"axis", axis}});
  const ValueId rows = flat.outputs[0] = editor.add_value(result, "_flat");
  editor.add(std::move(flat));
  editor.add_into("Reshape", {rows, shape}, {result});
}

/// These used to treat every axis from `axis` on as one.
void upgrade_softmax(Node& node, const KnownValues& known, Editor& editor) {
  const int64_t axis = node.attributes.integer("axis", 1);
  node.attributes.set("axis", int64_t{-1});
  if (axis != -1 && known.rank(editor.graph()[node.output()].name) != axis + 1)
    flatten_around(node, axis, editor);
}

/// Without `spatial`, each element of an item has parameters of its own.
void upgrade_batch_normalization(Node& node, Editor& editor) {
  const bool spatial = node.attributes.integer("spatial", 1) != 0;
  node.attributes.erase("spatial");
  if (spatial) return;
  const ValueId all = editor.add_constant(node.output(), "_all", make_tensor<int64_t>({1}, {-1}));
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    editor.set_input(node, i, editor.add("Reshape", {node.input(i), all}, node.input(i), "_flat"));
  }
  flatten_around(node, 1, editor);
}

/// A negative index used to be out of range, and now counts from the end.
void upgrade_one_hot(Node& node, Editor& editor) {
  const ValueId result = node.output();
  const auto number = [&](const char* suffix, int64_t value) {
    return editor.add_constant(result, suffix, make_scalar(value));
  };
  const ValueId indices =
      editor.add("Cast", {node.input(0)}, result, "_indices", cast_to(DataType::Int64));
  const ValueId negative = editor.add("Less", {indices, number("_zero", 0)}, result, "_negative");
  editor.set_input(
      node, 0,
      editor.add("Where", {negative, number("_beyond", INT32_MAX), indices}, result, "_places"));
}

/// The mask used to have the data's type, and is now boolean.
void upgrade_dropout_mask(Node& node, const KnownValues& known, Editor& editor) {
  const ValueId mask = node.output(1);
  if (mask == ValueId::None) return;
  const DataType type =
      editor.is_used(mask) ? known.float_type(editor.graph(), node) : DataType::Float32;
  editor.set_output(node, 1, editor.add_value(mask, "_kept"));
  editor.add_into("Cast", {node.output(1)}, {mask}, cast_to(type));
}

bool has_16_bits(const Graph& graph, const Node& node) {
  const Tensor* zero_point = graph.constant(node.input(2));
  return is_q_or_dq(node) && zero_point && element_size(zero_point->type()) == 2;
}

void upgrade_node(Node& node, const KnownValues& known, Editor& editor) {
  if (!node.domain.empty() || node.opset >= kQuantizedOpset) return;
  if ((node.is("Scan") && node.opset < 9) || node.opset < 7) {
    fail(ErrorCode::Unsupported, "it is of opset {}, which is too old to quantize", node.opset);
  }
  upgrade_resize(editor, node);
  const int opset = std::exchange(node.opset, kQuantizedOpset);
  for (const Moved& moved : kMoved) {
    if (node.is(moved.op_type) && opset < moved.opset) move_attributes(moved, node, known, editor);
  }
  if (node.is("Scatter")) node.op_type = "ScatterElements";
  if (node.is("Dropout")) node.attributes.erase("ratio");
  if (node.is("Dropout") && opset < 10) upgrade_dropout_mask(node, known, editor);
  if (node.is("OneHot") && opset < 11) upgrade_one_hot(node, editor);
  if (node.is("BatchNormalization")) upgrade_batch_normalization(node, editor);
  if (is_softmax(node)) upgrade_softmax(node, known, editor);
}

/// ONNX Runtime turns a DQ, an AveragePool and a Q into QLinearAveragePool, so where that means
/// something else, a Sum of one input keeps the Q away. octet drops the Sum when it loads the file.
void shield_average_pool(Node& node, Editor& editor) {
  if (!node.is("AveragePool") || has_qlinear_form(node) ||
      !editor.producer(node.input(0), "DequantizeLinear")) {
    return;
  }
  const ValueId result = node.output();
  editor.set_output(node, 0, editor.add_value(result, "_averaged"));
  editor.add_into("Sum", {node.output()}, {result});
}

}  // namespace

void upgrade_opset(Model& model, const StatisticsTable& statistics) {
  int& opset = model.opsets[""];
  opset = std::max(opset, kQuantizedOpset);
  const KnownValues known(model.graph, statistics);
  edit_graphs(model.graph, [&](Graph& graph) {
    Editor editor(graph, kQuantizedOpset);
    editor.sweep([&](NodeId /*id*/, Node& node) {
      upgrade_node(node, known, editor);
      shield_average_pool(node, editor);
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
