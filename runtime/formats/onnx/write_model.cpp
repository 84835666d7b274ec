#include <octet_onnx.pb.h>

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

#include "runtime/aligned.h"
#include "runtime/fail.h"
#include "runtime/formats/model_files.h"
#include "runtime/formats/onnx_file.h"
#include "runtime/platform/atomic_file.h"

namespace octet {
namespace {

// Smaller tensors stay in the model file, where other tools' shape inference can read them.
constexpr size_t kMinExternalBytes = 1024;
// Equal constants from this size on are written once. Smaller ones keep their own names.
constexpr size_t kMinSharedBytes = 4096;
// At least what the tags and lengths around one tensor's bytes can add.
constexpr size_t kFramingBytes = 32;

template <typename... Functions>
struct Overloaded : Functions... {
  using Functions::operator()...;
};
template <typename... Functions>
Overloaded(Functions...) -> Overloaded<Functions...>;

// The oldest IR version that goes with an opset. From 4 on, initializers need not be inputs.
int64_t ir_version_for(int opset) {
  constexpr int kFirstOpsets[] = {10, 11, 12, 15, 19, 21, 23, 24, 25};  // Of IR 5, 6 and so on.
  return 4 + std::count_if(std::begin(kFirstOpsets), std::end(kFirstOpsets),
                           [&](int first) { return first <= opset; });
}

std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), tensor.size_bytes()};
}

// The tensor's bytes as a file holds them.
Tensor stored_form(const Tensor& tensor) {
  if (tensor.type() != DataType::Int4 && tensor.type() != DataType::UInt4) return tensor;
  Tensor packed(DataType::UInt8, {divide_up(tensor.shape().elements(), 2)});
  const std::string_view from = bytes_of(tensor);
  const auto to = packed.values<uint8_t>();
  for (size_t i = 0; i < from.size(); ++i) to[i / 2] |= (from[i] & 15) << (i % 2 * 4);
  return packed;
}

void add_entry(google::protobuf::RepeatedPtrField<proto::StringStringEntryProto>& entries,
               const std::string& key, const std::string& value) {
  proto::StringStringEntryProto& entry = *entries.Add();
  entry.set_key(key);
  entry.set_value(value);
}

void write_value_info(const Value& value, const std::string& name, proto::ValueInfoProto& message) {
  message.set_name(name);
  if (value.type == DataType::Undefined) return;
  auto& type = *message.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int32_t>(value.type));
  if (!value.shape) return;
  proto::TensorShapeProto& shape = *type.mutable_shape();
  for (size_t axis = 0; axis < value.shape->size(); ++axis) {
    auto& dim = *shape.add_dim();
    if ((*value.shape)[axis] >= 0) {
      dim.set_dim_value((*value.shape)[axis]);
    } else if (axis < value.dim_names.size() && !value.dim_names[axis].empty()) {
      dim.set_dim_param(value.dim_names[axis]);
    }
  }
}

// Hands out names, each once.
class NamePool {
 public:
  std::string take(const std::string& wanted) {
    const std::string base = wanted.empty() ? "value" : wanted;
    std::string name = base;
    while (!suffixes_.emplace(name, 0).second) name = fmt::format("{}_{}", base, ++suffixes_[base]);
    return name;
  }

 private:
  std::unordered_map<std::string, int> suffixes_;
};

// A tensor whose message is written but for the elements.
struct Payload {
  proto::TensorProto* message;
  Tensor bytes;
};

class GraphWriter {
 public:
  explicit GraphWriter(proto::ModelProto& model, std::map<std::string, int> opsets)
      : model_(model), opsets_(std::move(opsets)) {}

  std::vector<Payload> write(const Graph& graph) {
    write_graph(graph, nullptr, *model_.mutable_graph());
    for (const auto& [domain, version] : opsets_) {
      proto::OperatorSetIdProto& entry = *model_.add_opset_import();
      entry.set_domain(domain);
      entry.set_version(version);
    }
    return std::move(payloads_);
  }

 private:
  struct Shared {
    Tensor tensor;
    proto::TensorProto* message;
    proto::GraphProto* home;
  };

  // The name of a large constant that `graph` reads, which is written unless its equal has been.
  std::string share(const Value& value, proto::GraphProto& graph) {
    const Tensor& tensor = value.constant;
    std::vector<Shared>& alike = shared_[bytes_of(tensor)];
    for (Shared& twin : alike) {
      if (twin.tensor.type() != tensor.type() || twin.tensor.shape() != tensor.shape()) continue;
      if (twin.home != &graph) move_outermost(twin);
      return twin.message->name();
    }
    proto::TensorProto& message = *graph.add_initializer();
    write_tensor(tensor, value_names_.take(value.name), message);
    alike.push_back({tensor, &message, &graph});
    return message.name();
  }

  // There, every graph sees it.
  void move_outermost(Shared& constant) {
    if (constant.home == model_.mutable_graph()) return;
    auto& list = *std::exchange(constant.home, model_.mutable_graph())->mutable_initializer();
    const auto place = std::find(list.pointer_begin(), list.pointer_end(), constant.message);
    list.ExtractSubrange(static_cast<int>(place - list.pointer_begin()), 1, &constant.message);
    constant.home->mutable_initializer()->AddAllocated(constant.message);
  }

  // `captures` is null for the main graph, and otherwise names the graph's last inputs.
  void write_graph(const Graph& graph, const std::vector<std::string>* captures,
                   proto::GraphProto& message) {
    message.set_name(graph.name.empty() ? "graph" : graph.name);
    std::vector<std::string> names(graph.values.size());
    const size_t own_inputs = graph.inputs.size() - (captures ? captures->size() : 0);
    for (size_t i = own_inputs; i < graph.inputs.size(); ++i) {
      names[index_of(graph.inputs[i])] = (*captures)[i - own_inputs];
    }
    const auto name_of = [&](ValueId id) -> std::string {
      if (id == ValueId::None) return {};
      std::string& name = names[index_of(id)];
      if (!name.empty()) return name;
      const Tensor* constant = graph.constant(id);
      if (constant && constant->size_bytes() >= kMinSharedBytes &&
          std::ranges::count(graph.outputs, id) == 0) {
        return name = share(graph[id], message);
      }
      name = value_names_.take(graph[id].name);
      if (constant) write_tensor(*constant, name, *message.add_initializer());
      return name;
    };

    // Inputs and outputs get the first pick of names.
    for (const ValueId id : std::span(graph.inputs).first(own_inputs)) {
      write_value_info(graph[id], name_of(id), *message.add_input());
    }
    for (const ValueId id : graph.outputs) name_of(id);
    std::vector<bool> computed(graph.values.size());
    for (const Node& node : graph.nodes) {
      write_node(node, name_of, *message.add_node());
      for (const ValueId id : node.outputs) {
        if (id != ValueId::None) computed[index_of(id)] = true;
      }
    }
    for (const ValueId id : graph.outputs) {
      // Other runtimes want each output of a subgraph to come from a node of its own.
      const bool direct = !captures || computed[index_of(id)];
      computed[index_of(id)] = false;
      write_value_info(graph[id], direct ? name_of(id) : write_identity(name_of(id), message),
                       *message.add_output());
    }
  }

  std::string write_identity(const std::string& input, proto::GraphProto& graph) {
    proto::NodeProto& node = *graph.add_node();
    node.set_op_type("Identity");
    node.add_input(input);
    node.add_output(value_names_.take(input));
    return node.output(0);
  }

  template <typename NameOf>
  void write_node(const Node& node, const NameOf& name_of, proto::NodeProto& message) {
    opsets_.emplace(node.domain, std::max(node.opset, 1));
    message.set_op_type(node.op_type);
    if (!node.domain.empty()) message.set_domain(node.domain);
    if (!node.name.empty()) message.set_name(node_names_.take(node.name));
    std::vector<std::string> captures;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (i + node.captures < node.inputs.size()) {
        message.add_input(name_of(node.inputs[i]));
      } else {
        captures.push_back(name_of(node.inputs[i]));
      }
    }
    for (const ValueId id : node.outputs) message.add_output(name_of(id));
    for (const auto& [name, value] : node.attributes.entries()) {
      proto::AttributeProto& attribute = *message.add_attribute();
      attribute.set_name(name);
      if (node.is("Optional") && name == "type" &&
          attribute.mutable_tp()->ParseFromString(std::string(node.attributes.text(name)))) {
        attribute.set_type(proto::AttributeProto::TYPE_PROTO);
      } else {
        attribute.set_type(write_attribute(value, captures, attribute));
      }
    }
  }

  proto::AttributeProto::AttributeType write_attribute(const Attribute& value,
                                                       const std::vector<std::string>& captures,
                                                       proto::AttributeProto& message) {
    using Kind = proto::AttributeProto;
    const Overloaded write{[&](int64_t number) {
                             message.set_i(number);
                             return Kind::INT;
                           },
                           [&](float number) {
                             message.set_f(number);
                             return Kind::FLOAT;
                           },
                           [&](const std::string& text) {
                             message.set_s(text);
                             return Kind::STRING;
                           },
                           [&](const Tensor& tensor) {
                             write_tensor(tensor, "", *message.mutable_t());
                             return Kind::TENSOR;
                           },
                           [&](const std::vector<int64_t>& list) {
                             message.mutable_ints()->Add(list.begin(), list.end());
                             return Kind::INTS;
                           },
                           [&](const std::vector<float>& list) {
                             message.mutable_floats()->Add(list.begin(), list.end());
                             return Kind::FLOATS;
                           },
                           [&](const std::vector<std::string>& list) {
                             for (const std::string& text : list) message.add_strings(text);
                             return Kind::STRINGS;
                           },
                           [&](const std::shared_ptr<const Graph>& graph) {
                             write_graph(*graph, &captures, *message.mutable_g());
                             return Kind::GRAPH;
                           }};
    return std::visit(write, value);
  }

  void write_tensor(const Tensor& tensor, const std::string& name, proto::TensorProto& message) {
    if (!name.empty()) message.set_name(name);
    message.set_data_type(static_cast<int32_t>(tensor.type()));
    for (const int64_t dim : tensor.shape()) message.add_dims(dim);
    payloads_.push_back({&message, stored_form(tensor)});
  }

  proto::ModelProto& model_;
  std::map<std::string, int> opsets_;
  NamePool value_names_;
  NamePool node_names_;
  std::vector<Payload> payloads_;
  std::unordered_map<std::string_view, std::vector<Shared>> shared_;  // By their bytes.
};

// Writes the payloads to a file beside the model, and points their messages at it.
void write_external(std::span<const Payload> payloads, const std::filesystem::path& model,
                    std::optional<AtomicFile>& data) {
  uint64_t hash = 0;
  for (const Payload& payload : payloads) {
    hash = hash * 1099511628211 + std::hash<std::string_view>()(bytes_of(payload.bytes));
  }
  const std::filesystem::path path = data_file_for(model, hash);
  const std::string location = path.filename();
  AtomicFile& file = data.emplace(path);
  int64_t offset = 0;
  for (const auto& [message, bytes] : payloads) {
    message->set_data_location(proto::TensorProto::EXTERNAL);
    add_entry(*message->mutable_external_data(), "location", location);
    add_entry(*message->mutable_external_data(), "offset", std::to_string(offset));
    add_entry(*message->mutable_external_data(), "length", std::to_string(bytes.size_bytes()));
    file.write(bytes_of(bytes));
    const int64_t end = offset + std::ssize(bytes_of(bytes));
    offset = round_up(end, kAlignment);
    file.write(std::string(offset - end, '\0'));
  }
}

}  // namespace

StagedModel::StagedModel(const Model& model, const std::filesystem::path& path,
                         size_t max_file_bytes)
    : path_(path), file_(path) {
  proto::ModelProto message;
  const auto standard = model.opsets.find("");
  const int opset = standard == model.opsets.end() ? 0 : standard->second;
  message.set_ir_version(std::max(model.ir_version, ir_version_for(opset)));
  message.set_producer_name(model.producer);
  if (model.model_version != 0) message.set_model_version(model.model_version);
  if (!model.domain.empty()) message.set_domain(model.domain);
  if (!model.description.empty()) message.set_doc_string(model.description);
  for (const auto& [key, value] : model.metadata) {
    add_entry(*message.mutable_metadata_props(), key, value);
  }
  const std::vector<Payload> payloads = GraphWriter(message, model.opsets).write(model.graph);

  size_t total = message.ByteSizeLong();
  for (const Payload& payload : payloads) total += payload.bytes.size_bytes() + kFramingBytes;
  std::vector<Payload> external;
  for (const Payload& payload : payloads) {
    if (total > max_file_bytes && payload.bytes.size_bytes() >= kMinExternalBytes) {
      external.push_back(payload);
    } else {
      payload.message->mutable_raw_data()->assign(bytes_of(payload.bytes));
    }
  }
  std::optional<AtomicFile> data;
  if (!external.empty()) write_external(external, path, data);
  if (message.ByteSizeLong() > kMaxMessageBytes) {
    fail(ErrorCode::LimitExceeded, "{}: the graph passes 2 GB even without its weights",
         path.string());
  }
  file_.write(message.SerializeAsString());
  if (data) {
    file_.set_aside();  // External data is looked for beside the model.
    data->commit();
  }
  readable_path_ = file_.readable_path();
}

StagedModel::~StagedModel() { remove_unused_data(path_); }

void save_model(const Model& model, const std::filesystem::path& path, size_t max_file_bytes) {
  StagedModel(model, path, max_file_bytes).commit();
}

}  // namespace octet
