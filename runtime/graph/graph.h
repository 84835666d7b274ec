#pragma once

// The one intermediate representation. It keeps ONNX's meaning; physical layout belongs to plans.

#include <octet/tensor.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace octet {

enum class ValueId : int32_t { None = -1 };
enum class NodeId : int32_t { None = -1 };

constexpr size_t index_of(ValueId id) { return static_cast<size_t>(id); }
constexpr size_t index_of(NodeId id) { return static_cast<size_t>(id); }

constexpr std::string_view kMicrosoftDomain = "com.microsoft";

struct Value {
  std::string name;
  /// As loaded, type and shape are set only for constants and the graph's inputs and outputs,
  /// where -1 is a dynamic dimension. `specialize` replaces them with inferred, concrete ones.
  DataType type = DataType::Undefined;
  std::optional<Shape> shape;
  std::vector<std::string> dim_names;
  /// Defined for a constant. Graphs share constants, so never write to one.
  Tensor constant;
};

struct Graph;

using Attribute =
    std::variant<int64_t, float, std::string, Tensor, std::vector<int64_t>, std::vector<float>,
                 std::vector<std::string>, std::shared_ptr<const Graph>>;

/// A node's attributes. Getters never allocate, and throw if the attribute has another type.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries);

  bool has(std::string_view name) const;
  void set(std::string_view name, Attribute value);
  void erase(std::string_view name);
  const std::vector<Entry>& entries() const { return entries_; }

  /// Without a fallback, a missing attribute is an error.
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = std::nullopt) const;
  float real(std::string_view name, std::optional<float> fallback = std::nullopt) const;
  std::string_view text(std::string_view name,
                        std::optional<std::string_view> fallback = std::nullopt) const;
  const Tensor& tensor(std::string_view name) const;
  const Graph& graph(std::string_view name) const;

  /// A missing list is empty.
  std::span<const int64_t> integers(std::string_view name) const;
  std::span<const float> reals(std::string_view name) const;
  std::span<const std::string> texts(std::string_view name) const;

 private:
  template <typename T>
  const T* find(std::string_view name, bool required) const;

  std::vector<Entry> entries_;
};

struct Node {
  std::string op_type;
  /// `ValueId::None` stands for an omitted optional input or output.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Attributes attributes = {};
  /// The version of `domain` that the node is written in. Passes may mix versions in a graph that
  /// is only run; a graph that is saved must keep to the model's.
  int opset = 0;
  std::string domain = {};  ///< Empty for the standard operators.
  std::string name = {};
  /// The operator type in the file, where a pass made this node out of another. For reports.
  std::string origin = {};
  /// The last `captures` inputs are outer values that the node's subgraphs use. Each of its
  /// subgraphs takes them, in order, as its own last inputs.
  size_t captures = 0;

  /// `ValueId::None` past the end.
  ValueId input(size_t i) const { return i < inputs.size() ? inputs[i] : ValueId::None; }
  ValueId output(size_t i = 0) const { return i < outputs.size() ? outputs[i] : ValueId::None; }
  /// Whether this is the standard operator `type`.
  bool is(std::string_view type) const { return domain.empty() && op_type == type; }
};

/// Whether the node is one of these standard operators.
bool is_any(const Node& node, std::initializer_list<std::string_view> op_types);

/// The input of a two-input node that is not `value`.
inline ValueId other_input(const Node& node, ValueId value) {
  return node.input(node.input(0) == value ? 1 : 0);
}

/// Nodes are in topological order. A `ValueId` stays valid through every pass, and a pass that
/// keeps a value's name keeps its meaning. A `NodeId` lasts until nodes are added or removed.
struct Graph {
  std::string name;
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;  ///< Never constants.
  std::vector<ValueId> outputs;

  Value& operator[](ValueId id) { return values[index_of(id)]; }
  const Value& operator[](ValueId id) const { return values[index_of(id)]; }
  Node& operator[](NodeId id) { return nodes[index_of(id)]; }
  const Node& operator[](NodeId id) const { return nodes[index_of(id)]; }

  /// Both invalidate references to values. Names need not be unique; the writer makes them so.
  ValueId add_value(std::string value_name);
  ValueId add_constant(std::string value_name, Tensor tensor);

  /// Null unless `id` is a constant; `ValueId::None` is allowed.
  const Tensor* constant(ValueId id) const;
};

struct Model {
  Graph graph;
  /// Version by domain; the standard operators are under the empty string.
  std::map<std::string, int> opsets;
  std::map<std::string, std::string> metadata;
  int64_t ir_version = 0;
  int64_t model_version = 0;
  std::string producer;
  std::string domain;
  std::string description;
};

/// The node's name, or else its first output's.
std::string label(const Graph& graph, const Node& node);

/// Such as "Conv 'layer1/conv'", to start an error message.
std::string describe(const Graph& graph, const Node& node);

}  // namespace octet
