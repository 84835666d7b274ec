#include <octet_onnx.pb.h>

#include <algorithm>
#include <list>
#include <tuple>
#include <unordered_map>

#include "runtime/fail.h"
#include "runtime/formats/onnx/readers.h"
#include "runtime/graph/sort_nodes.h"
#include "runtime/memory_budget.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

template <typename T>
using Repeated = google::protobuf::RepeatedPtrField<T>;
using Opsets = std::map<std::string, int>;

// No operator has a quarter as many; lookups in `Attributes` are linear.
constexpr int kMaxAttributes = 256;

// Long names and lists are copied for each call of a function, so they count as further nodes.
constexpr size_t kBytesPerInlinedNode = 256;

size_t bytes_of_names(const proto::NodeProto& node) {
  size_t bytes = node.name().size() + node.op_type().size() + node.domain().size();
  for (const std::string& name : node.input()) bytes += name.size() + sizeof(ValueId);
  for (const std::string& name : node.output()) bytes += name.size() + sizeof(Value) / 8;
  return bytes;
}

// A graph under construction.
struct Draft {
  Graph graph;
  Draft* outer = nullptr;
  // From a value of `outer` to the one that stands for it here.
  std::map<ValueId, ValueId> captured;
};

struct Scope;

// An attribute, and the scope where it is written.
struct BoundAttribute {
  proto::AttributeProto* message;
  const Scope* scope;
};

// One call of a function, or the model itself.
struct Call {
  Opsets opsets;
  std::unordered_map<std::string_view, BoundAttribute> attributes = {};
};

// The names of a graph or a function body. An inlined body adds to its caller's draft.
struct Scope {
  Draft& draft;
  const Call& call;
  const Scope* parent;
  int depth;
  std::unordered_map<std::string_view, ValueId> names = {};
};

std::string domain_name(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

Opsets read_opsets(const Repeated<proto::OperatorSetIdProto>& imports) {
  Opsets opsets;
  for (const proto::OperatorSetIdProto& entry : imports) {
    if (entry.version() < 0 || entry.version() > INT32_MAX) {
      fail(ErrorCode::InvalidModel, "opset version {} is out of range", entry.version());
    }
    int& version = opsets[domain_name(entry.domain())];
    version = std::max(version, static_cast<int>(entry.version()));
  }
  return opsets;
}

std::string describe(const proto::NodeProto& node) {
  const bool by_output = node.name().empty() && node.output_size() > 0;
  return fmt::format("{} '{}'", node.op_type(), by_output ? node.output(0) : node.name());
}

void read_shape(const proto::TensorShapeProto& message, Value& value) {
  Shape shape;
  Shape smallest;
  value.dim_names.clear();
  for (const auto& dim : message.dim()) {
    // Some exporters write -1 for a dynamic dimension.
    const int64_t size = dim.has_dim_value() ? dim.dim_value() : -1;
    if (size < -1) fail(ErrorCode::InvalidModel, "it has the negative dimension {}", size);
    shape.push_back(size);
    smallest.push_back(size == -1 ? 1 : size);
    value.dim_names.push_back(dim.dim_param());
  }
  smallest.elements();  // Throws on overflow.
  value.shape = shape;
}

// A subgraph's sequences and optionals are left untyped. The model's own inputs and outputs are
// tensors, and an optional input is one that must be fed.
void read_type(const proto::ValueInfoProto& message, std::string_view role, bool in_subgraph,
               Value& value) try {
  const proto::TypeProto& declared = message.type();
  if (in_subgraph && (declared.has_sequence_type() || declared.has_optional_type())) return;
  const proto::TypeProto& type = declared.has_optional_type() && role == "input"
                                     ? declared.optional_type().elem_type()
                                     : declared;
  const auto refuse = [](std::string_view kind) {
    fail(ErrorCode::Unsupported, "{} types are not supported", kind);
  };
  if (type.has_sequence_type()) refuse("sequence");
  if (type.has_map_type()) refuse("map");
  if (type.has_optional_type()) refuse("optional");
  if (type.has_sparse_tensor_type()) refuse("sparse tensor");
  const auto& tensor = type.tensor_type();
  if (tensor.elem_type() != 0) value.type = data_type_from_onnx(tensor.elem_type());
  if (tensor.has_shape()) read_shape(tensor.shape(), value);
} catch (const Error& error) {
  fail_within(fmt::format("{} '{}'", role, message.name()), error);
}

ValueId define(Scope& scope, const std::string& name) {
  const ValueId id = scope.draft.graph.add_value(name);
  if (!scope.names.emplace(name, id).second) {
    fail(ErrorCode::InvalidModel, "the name '{}' is defined twice (duplicate name)", name);
  }
  return id;
}

void set_constant(Value& value, Tensor tensor) {
  value.type = tensor.type();
  value.shape = tensor.shape();
  value.constant = std::move(tensor);
}

// The value of `draft` that stands for `id` of `owner`, which encloses it or is the same.
ValueId capture(Draft& draft, const Draft& owner, ValueId id) {
  if (&draft == &owner || id == ValueId::None) return id;
  const ValueId outer = capture(*draft.outer, owner, id);
  const auto [entry, is_new] = draft.captured.try_emplace(outer);
  if (is_new) entry->second = draft.graph.add_value(draft.outer->graph[outer].name);
  return entry->second;
}

ValueId resolve(const Scope& scope, const std::string& name) {
  if (name.empty()) return ValueId::None;
  for (const Scope* owner = &scope; owner; owner = owner->parent) {
    const auto entry = owner->names.find(name);
    if (entry != owner->names.end()) return capture(scope.draft, owner->draft, entry->second);
  }
  fail(ErrorCode::InvalidModel, "'{}' is undefined: it is no input, initializer or node output",
       name);
}

// Follows a reference to the calling node's attribute; absent if the caller left that out.
std::optional<BoundAttribute> bind(proto::AttributeProto& attribute, const Scope& scope) {
  if (attribute.ref_attr_name().empty()) return BoundAttribute{&attribute, &scope};
  const auto entry = scope.call.attributes.find(attribute.ref_attr_name());
  if (entry == scope.call.attributes.end()) return std::nullopt;
  return entry->second;
}

// Gives the node and each of its subgraphs, as last inputs, whatever any of them captured.
void attach_subgraphs(Node& node, std::list<std::pair<std::string, Draft>>& subgraphs) {
  std::map<ValueId, ValueId> all;
  for (const auto& [name, draft] : subgraphs) {
    all.insert(draft.captured.begin(), draft.captured.end());
  }
  for (const auto& [outer, inner] : all) node.inputs.push_back(outer);
  node.captures = all.size();
  for (auto& [name, draft] : subgraphs) {
    for (const auto& [outer, inner] : all)
      draft.graph.inputs.push_back(capture(draft, *draft.outer, outer));
    node.attributes.set(name, std::make_shared<const Graph>(std::move(draft.graph)));
  }
}

Tensor constant_value(const Attributes& attributes) {
  if (attributes.has("value")) return attributes.tensor("value");
  if (attributes.has("sparse_value")) return attributes.tensor("sparse_value");
  if (attributes.has("value_float")) return make_scalar(attributes.real("value_float"));
  if (attributes.has("value_int")) return make_scalar(attributes.integer("value_int"));
  if (attributes.has("value_floats")) {
    const auto list = attributes.reals("value_floats");
    return make_tensor<float>({std::ssize(list)}, {list.begin(), list.end()});
  }
  if (attributes.has("value_ints")) {
    const auto list = attributes.integers("value_ints");
    return make_tensor<int64_t>({std::ssize(list)}, {list.begin(), list.end()});
  }
  if (attributes.has("value_string") || attributes.has("value_strings")) {
    fail(ErrorCode::Unsupported, "string tensors are not supported");
  }
  fail(ErrorCode::InvalidModel, "it has no value");
}

class GraphReader {
 public:
  GraphReader(proto::ModelProto& message, TensorReader& tensors, const ReadLimits& limits,
              Opsets& opsets)
      : tensors_(tensors), limits_(limits), model_opsets_(opsets) {
    for (proto::FunctionProto& function : *message.mutable_functions()) {
      const FunctionKey key{function.domain(), function.name(), function.overload()};
      if (!functions_.emplace(key, &function).second) {
        fail(ErrorCode::InvalidModel, "function '{}' is defined twice", function.name());
      }
    }
    if (!functions_.empty()) count_inlined(message.graph().node(), 0);
  }

  void read_graph(proto::GraphProto& message, Scope& scope) {
    require_depth(scope.depth);
    Graph& graph = scope.draft.graph;
    const bool in_subgraph = scope.draft.outer != nullptr;
    graph.name = message.name();
    const size_t values = message.node_size() + message.initializer_size() + message.input_size();
    count_if_inlined(message.initializer_size() + message.sparse_initializer_size() +
                     message.input_size());
    graph.values.reserve(values + values / 2);  // With room for what the passes add.
    graph.nodes.reserve(message.node_size());
    scope.names.reserve(values);

    read_initializers(message, scope);
    for (const proto::ValueInfoProto& input : message.input()) {
      const auto known = scope.names.find(input.name());
      if (known != scope.names.end() && graph.constant(known->second)) continue;
      graph.inputs.push_back(define(scope, input.name()));
      read_type(input, "input", in_subgraph, graph[graph.inputs.back()]);
    }
    read_nodes(*message.mutable_node(), scope);
    for (const proto::ValueInfoProto& output : message.output()) {
      const ValueId id = resolve(scope, output.name());
      if (id == ValueId::None) fail(ErrorCode::InvalidModel, "a graph output has no name");
      graph.outputs.push_back(id);
      if (graph[id].type == DataType::Undefined)
        read_type(output, "output", in_subgraph, graph[id]);
    }
    sort_nodes(graph);
  }

 private:
  using FunctionKey = std::tuple<std::string_view, std::string_view, std::string_view>;

  proto::FunctionProto* find_function(const proto::NodeProto& node) const {
    const auto entry = functions_.find({node.domain(), node.op_type(), node.overload()});
    return entry == functions_.end() ? nullptr : entry->second;
  }

  void require_depth(int depth) const {
    if (depth > limits_.max_nesting) {
      fail(ErrorCode::LimitExceeded,
           "subgraphs and functions are recursive, or nest deeper than the limit of {} "
           "(max_nesting)",
           limits_.max_nesting);
    }
  }

  void require_inlined(size_t nodes) const {
    if (nodes > limits_.max_inlined_nodes) {
      fail(ErrorCode::LimitExceeded, "functions expand to more than the limit of {} nodes",
           limits_.max_inlined_nodes);
    }
  }

  void count_if_inlined(size_t nodes) {
    if (calls_open_ > 0) require_inlined(inlined_nodes_ += nodes);
  }

  // How many nodes the calls among `nodes` bring in, so that too many are refused unexpanded.
  size_t count_inlined(const Repeated<proto::NodeProto>& nodes, int depth) {
    require_depth(depth);
    size_t count = 0;
    for (const proto::NodeProto& node : nodes) {
      if (const proto::FunctionProto* function = find_function(node)) {
        if (!function_sizes_.contains(function)) {
          const size_t size = function->node_size() + count_inlined(function->node(), depth + 1);
          function_sizes_[function] = size;
        }
        count += function_sizes_[function];
      }
      for (const proto::AttributeProto& attribute : node.attribute()) {
        if (attribute.has_g()) count += count_inlined(attribute.g().node(), depth + 1);
      }
      require_inlined(count);
    }
    return count;
  }

  // A function's body is read once for each call, and its calls share the tensors.
  Tensor read_tensor(proto::TensorProto& message) {
    if (functions_.empty()) return tensors_.take(message);
    Tensor& tensor = shared_tensors_[&message];
    if (!tensor.defined()) tensor = tensors_.take(message);
    return tensor;
  }

  Tensor read_sparse(proto::SparseTensorProto& message) {
    const Shape shape(std::span(message.dims().data(), message.dims().size()));
    return densify(shape, read_tensor(*message.mutable_values()),
                   read_tensor(*message.mutable_indices()));
  }

  void read_initializers(proto::GraphProto& message, Scope& scope) {
    for (proto::SparseTensorProto& sparse : *message.mutable_sparse_initializer()) {
      const std::string& name = sparse.mutable_values()->name();
      try {
        const ValueId id = define(scope, name);
        set_constant(scope.draft.graph[id], read_sparse(sparse));
      } catch (const Error& error) {
        fail_within(fmt::format("sparse initializer '{}'", name), error);
      }
    }
    const auto for_each = [&](const auto& action) {
      for (proto::TensorProto& initializer : *message.mutable_initializer()) {
        try {
          action(initializer);
        } catch (const Error& error) {
          fail_within(fmt::format("initializer '{}'", initializer.name()), error);
        }
      }
    };
    // Weights that cannot all fit are refused before the first is read.
    size_t bytes = 0;
    for_each([&](const proto::TensorProto& initializer) {
      if (!shared_tensors_.contains(&initializer))
        require_memory(bytes += external_bytes(initializer));
    });
    for_each([&](proto::TensorProto& initializer) {
      const ValueId id = define(scope, initializer.name());
      set_constant(scope.draft.graph[id], read_tensor(initializer));
    });
  }

  // Defines every output first, since a file may list its nodes in any order.
  void read_nodes(Repeated<proto::NodeProto>& nodes, Scope& scope) {
    for (const proto::NodeProto& node : nodes) {
      count_if_inlined(1 + bytes_of_names(node) / kBytesPerInlinedNode);
      for (const std::string& output : node.output()) {
        if (!output.empty()) define(scope, output);
      }
    }
    for (proto::NodeProto& node : nodes) {
      try {
        if (proto::FunctionProto* function = find_function(node)) {
          inline_call(node, *function, scope);
        } else {
          read_node(node, scope);
        }
      } catch (const Error& error) {
        fail_within(describe(node), error);
      }
    }
  }

  void read_node(proto::NodeProto& message, const Scope& scope) {
    Node node{message.op_type(), {}, {}};
    node.domain = domain_name(message.domain());
    node.name = message.name();
    node.opset = opset_of(node.domain, scope.call);
    for (const std::string& name : message.input()) node.inputs.push_back(resolve(scope, name));
    for (const std::string& name : message.output()) node.outputs.push_back(resolve(scope, name));
    read_attributes(message, scope, node);

    Graph& graph = scope.draft.graph;
    if (!node.is("Constant")) {
      graph.nodes.push_back(std::move(node));
    } else if (node.outputs.size() == 1 && node.output() != ValueId::None) {
      set_constant(graph[node.output()], constant_value(node.attributes));
    } else {
      fail(ErrorCode::InvalidModel, "it must have one output");
    }
  }

  int opset_of(const std::string& domain, const Call& call) const {
    for (const Opsets* opsets : {&call.opsets, &std::as_const(model_opsets_)}) {
      if (const auto entry = opsets->find(domain); entry != opsets->end()) return entry->second;
    }
    if (domain.empty()) fail(ErrorCode::InvalidModel, "the model imports no ONNX opset");
    return 1;  // Quantizers often add their own operators without importing the domain.
  }

  void read_attributes(proto::NodeProto& message, const Scope& scope, Node& node) {
    if (message.attribute_size() == 0) return;
    if (message.attribute_size() > kMaxAttributes) {
      fail(ErrorCode::InvalidModel, "it has more than {} attributes", kMaxAttributes);
    }
    std::list<std::pair<std::string, Draft>> subgraphs;
    for (proto::AttributeProto& attribute : *message.mutable_attribute()) {
      const std::optional<BoundAttribute> bound = bind(attribute, scope);
      if (!bound) continue;
      if (node.attributes.has(attribute.name())) {
        fail(ErrorCode::InvalidModel, "attribute '{}' is given twice", attribute.name());
      }
      if (calls_open_ > 0 && !bound->message->has_t()) {
        count_if_inlined((attribute.name().size() + bound->message->ByteSizeLong()) /
                         kBytesPerInlinedNode);
      }
      if (bound->message->type() == proto::AttributeProto::GRAPH) {
        Draft& draft = subgraphs.emplace_back(attribute.name(), Draft{{}, &scope.draft, {}}).second;
        Scope inner{draft, bound->scope->call, bound->scope, scope.depth + 1};
        read_graph(*bound->message->mutable_g(), inner);
      } else if (std::optional<Attribute> value = read_attribute(*bound->message)) {
        node.attributes.set(attribute.name(), std::move(*value));
      }
    }
    attach_subgraphs(node, subgraphs);
  }

  std::optional<Attribute> read_attribute(proto::AttributeProto& message) {
    using Kind = proto::AttributeProto;
    switch (message.type()) {
      case Kind::FLOAT: return message.f();
      case Kind::INT: return message.i();
      case Kind::STRING: return message.s();
      case Kind::TENSOR: return read_tensor(*message.mutable_t());
      case Kind::FLOATS: return std::vector(message.floats().begin(), message.floats().end());
      case Kind::INTS: return std::vector(message.ints().begin(), message.ints().end());
      case Kind::STRINGS:
        return std::vector<std::string>(message.strings().begin(), message.strings().end());
      case Kind::SPARSE_TENSOR: return read_sparse(*message.mutable_sparse_tensor());
      // Only Optional has one, and only the writer reads it.
      case Kind::TYPE_PROTO: return message.tp().SerializeAsString();
      case Kind::UNDEFINED:
        fail(ErrorCode::InvalidModel, "attribute '{}' has no type", message.name());
      // Only operators that octet lacks take the other kinds, and those are reported together.
      default: return std::nullopt;
    }
  }

  void inline_call(proto::NodeProto& node, proto::FunctionProto& function, const Scope& caller) {
    if (node.input_size() > function.input_size() || node.output_size() > function.output_size()) {
      fail(ErrorCode::InvalidModel, "its function has only {} input(s) and {} output(s)",
           function.input_size(), function.output_size());
    }
    Call call{read_opsets(function.opset_import())};
    model_opsets_.insert(call.opsets.begin(), call.opsets.end());
    Scope body{caller.draft, call, nullptr, caller.depth + 1};
    require_depth(body.depth);
    for (proto::AttributeProto& attribute : *node.mutable_attribute()) {
      if (const auto bound = bind(attribute, caller)) {
        call.attributes.emplace(attribute.name(), *bound);
      }
    }
    for (proto::AttributeProto& fallback : *function.mutable_attribute_proto()) {
      call.attributes.emplace(fallback.name(), BoundAttribute{&fallback, &body});
    }
    for (int i = 0; i < function.input_size(); ++i) {
      body.names[function.input(i)] =
          i < node.input_size() ? resolve(caller, node.input(i)) : ValueId::None;
    }

    ++calls_open_;
    read_nodes(*function.mutable_node(), body);
    --calls_open_;

    for (int i = 0; i < node.output_size(); ++i) {
      if (node.output(i).empty()) continue;
      caller.draft.graph.nodes.push_back({"Identity",
                                          {resolve(body, function.output(i))},
                                          {resolve(caller, node.output(i))},
                                          {},
                                          opset_of("", caller.call)});
    }
  }

  TensorReader& tensors_;
  const ReadLimits& limits_;
  Opsets& model_opsets_;
  std::map<FunctionKey, proto::FunctionProto*> functions_;
  std::unordered_map<const proto::FunctionProto*, size_t> function_sizes_;
  std::unordered_map<const proto::TensorProto*, Tensor> shared_tensors_;
  size_t inlined_nodes_ = 0;
  int calls_open_ = 0;
};

}  // namespace

void read_graph(proto::ModelProto& message, TensorReader& tensors, const ReadLimits& limits,
                Model& model) {
  model.opsets = read_opsets(message.opset_import());
  const Call call{model.opsets};
  Draft draft;
  Scope scope{draft, call, nullptr, 0};
  GraphReader(message, tensors, limits, model.opsets).read_graph(*message.mutable_graph(), scope);
  model.graph = std::move(draft.graph);

  if (model.graph.outputs.empty()) fail(ErrorCode::InvalidModel, "the graph has no outputs");
  for (const ValueId input : model.graph.inputs) {
    if (model.graph[input].type == DataType::Undefined) {
      fail(ErrorCode::InvalidModel, "input '{}' has no element type", model.graph[input].name);
    }
  }
}

}  // namespace octet
