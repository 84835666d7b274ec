// Changes a model field by field, so that most mutants get past the parser and reach the operators.

#include <octet/tensor.h>
#include <octet_onnx.pb.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <random>

#include "ops/op.h"
#include "ops/passes/expand_operators.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace octet {
namespace {

constexpr int64_t kEdgeIntegers[] = {0,
                                     -1,
                                     -2,
                                     16,
                                     17,
                                     63,
                                     65,
                                     255,
                                     256,
                                     65536,
                                     INT32_MAX,
                                     INT32_MIN,
                                     int64_t{1} << 31,
                                     int64_t{1} << 32,
                                     int64_t{1} << 40,
                                     int64_t{1} << 55,
                                     int64_t{1} << 62,
                                     INT64_MAX - 1,
                                     INT64_MAX,
                                     INT64_MIN};
constexpr float kEdgeFloats[] = {0,      -0.0F, 1,    -1,     0.5F,  2,        1e-3F,     1e-29F,
                                 1e-40F, 300,   3e9F, -1e19F, 3e38F, INFINITY, -INFINITY, NAN};
constexpr int kElementTypes[] = {1, 1, 1, 2, 3, 4, 5, 6, 7, 7, 9, 10, 11, 12, 13, 16, 21, 22};
constexpr int64_t kMaxRefilledElements = 20'000;

/// The attributes met so far, by operator, to lend to other nodes.
using Vocabulary = std::map<std::string, std::map<std::string, std::vector<proto::AttributeProto>>>;

class Mutator {
 public:
  Mutator(proto::ModelProto& model, unsigned seed) : model_(model), random_(seed) {}

  void mutate() {
    proto::GraphProto& graph = pick_graph(*model_.mutable_graph());
    if (graph.node_size() == 0) graph.add_node();
    proto::NodeProto& node = pick(*graph.mutable_node());
    learn(node);
    switch (below(18)) {
      case 0: return change_operator(node);
      case 1: return change_opset();
      case 2: return rewire(graph, node);
      case 3: return change_arity(graph, node);
      case 4:
      case 5: return borrow_attribute(node);
      case 6:
      case 7:
      case 8: return change_attribute(node);
      case 9:
      case 10: return change_input(graph);
      case 11: return swap_input_and_constant(graph);
      case 12: return change_outputs(graph);
      case 13: return loosen_input(graph);
      case 14: return resize_weights(graph);
      default:
        if (graph.initializer_size() > 0) change_tensor(pick(*graph.mutable_initializer()));
    }
  }

  /// Appends the other model's nodes, reading one of this model's values.
  void append(proto::ModelProto other) {
    proto::GraphProto& graph = *model_.mutable_graph();
    proto::GraphProto& tail = *other.mutable_graph();
    if (tail.input_size() == 0) return;
    const std::string joint = tail.input(0).name();
    const std::string source = any_name(graph);
    const std::string suffix = std::to_string(below(100));
    const auto rename = [&](std::string& name) {
      if (!name.empty()) name = name == joint ? source : name + suffix;
    };
    tail.mutable_input()->DeleteSubrange(0, 1);
    for (auto& value : *tail.mutable_input()) rename(*value.mutable_name());
    for (auto& value : *tail.mutable_output()) rename(*value.mutable_name());
    for (auto& value : *tail.mutable_initializer()) rename(*value.mutable_name());
    for (proto::NodeProto& node : *tail.mutable_node()) {
      for (std::string& name : *node.mutable_input()) rename(name);
      for (std::string& name : *node.mutable_output()) rename(name);
    }
    graph.clear_output();
    graph.MergeFrom(tail);
    for (const proto::OperatorSetIdProto& opset : other.opset_import())
      require_domain(opset.domain());
  }

 private:
  int below(size_t count) { return static_cast<int>(random_() % count); }
  template <typename List>
  auto pick(List& list) -> decltype(*std::begin(list)) {
    return *std::next(std::begin(list), below(std::size(list)));
  }

  int64_t near(int64_t old) {
    if (below(4) == 0) return pick(kEdgeIntegers);
    if (below(2) == 0) return below(8) - 2;
    return static_cast<int64_t>(static_cast<uint64_t>(old) + below(5) - 2);
  }

  proto::GraphProto& pick_graph(proto::GraphProto& graph) {
    for (proto::NodeProto& node : *graph.mutable_node()) {
      for (proto::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g() && below(3) == 0) return pick_graph(*attribute.mutable_g());
      }
    }
    return graph;
  }

  std::string any_name(const proto::GraphProto& graph) {
    std::vector<std::string> names;
    for (const auto& value : graph.input()) names.push_back(value.name());
    for (const auto& value : graph.initializer()) names.push_back(value.name());
    for (const auto& node : graph.node())
      names.insert(names.end(), node.output().begin(), node.output().end());
    return names.empty() ? "" : pick(names);
  }

  static Vocabulary& vocabulary() {
    static Vocabulary known;
    return known;
  }

  void learn(const proto::NodeProto& node) {
    for (const proto::AttributeProto& attribute : node.attribute()) {
      auto& samples = vocabulary()[node.op_type()][attribute.name()];
      (samples.size() < 16 ? samples.emplace_back() : pick(samples)) = attribute;
    }
  }

  void borrow_attribute(proto::NodeProto& node) {
    if (vocabulary().empty()) return;
    const auto own = vocabulary().find(node.op_type());
    auto& by_name =
        own != vocabulary().end() && below(4) != 0 ? own->second : pick(vocabulary()).second;
    const proto::AttributeProto& lent = pick(pick(by_name).second);
    const auto same =
        std::find_if(node.mutable_attribute()->begin(), node.mutable_attribute()->end(),
                     [&](const auto& other) { return other.name() == lent.name(); });
    (same == node.mutable_attribute()->end() ? *node.add_attribute() : *same) = lent;
  }

  void require_domain(const std::string& domain) {
    for (const proto::OperatorSetIdProto& opset : model_.opset_import()) {
      if (opset.domain() == domain) return;
    }
    proto::OperatorSetIdProto& opset = *model_.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(1);
  }

  /// To one with a definition, or to one that is spelled out at load.
  void change_operator(proto::NodeProto& node) {
    static const std::vector<OperatorName> expanded = expanded_operators();
    const std::span<const OpDef> ops = all_ops();
    const OpDef& op = pick(ops);
    const OperatorName chosen = below(4) == 0 ? pick(expanded) : OperatorName{op.domain, op.name};
    node.set_op_type(std::string(chosen.name));
    node.set_domain(std::string(chosen.domain));
    require_domain(node.domain());
  }

  void change_opset() {
    if (model_.opset_import_size() > 0)
      pick(*model_.mutable_opset_import()).set_version(1 + below(kLatestOpset));
  }

  void rewire(const proto::GraphProto& graph, proto::NodeProto& node) {
    if (node.input_size() > 0) pick(*node.mutable_input()) = below(4) == 0 ? "" : any_name(graph);
  }

  void change_arity(const proto::GraphProto& graph, proto::NodeProto& node) {
    switch (below(5)) {
      case 0: return node.add_input(any_name(graph));
      case 1: return node.add_output("extra" + std::to_string(below(100)));
      case 2: return erase_one(*node.mutable_input());
      case 3: return erase_one(*node.mutable_output());
      default: return node.add_output("");
    }
  }

  template <typename List>
  void erase_one(List& list) {
    if (!list.empty()) list.erase(list.begin() + below(list.size()));
  }

  template <typename List>
  void change_integers(List& list) {
    if (list.empty() || below(8) == 0) return list.Add(near(1));
    if (below(8) == 0) return erase_one(list);
    auto& number = pick(list);
    number = near(number);
  }

  void change_attribute(proto::NodeProto& node) {
    if (node.attribute_size() == 0 || below(8) == 0) return erase_one(*node.mutable_attribute());
    proto::AttributeProto& attribute = pick(*node.mutable_attribute());
    if (attribute.has_i()) attribute.set_i(near(attribute.i()));
    if (attribute.has_f()) attribute.set_f(pick(kEdgeFloats));
    if (attribute.has_t()) change_tensor(*attribute.mutable_t());
    if (attribute.floats_size() > 0) pick(*attribute.mutable_floats()) = pick(kEdgeFloats);
    if (attribute.type() == proto::AttributeProto::INTS) change_integers(*attribute.mutable_ints());
    if (attribute.strings_size() > 0) erase_one(*attribute.mutable_strings());
    if (!attribute.s().empty()) {
      std::string& text = *attribute.mutable_s();
      pick(text) = pick(text);
    }
  }

  void change_input(proto::GraphProto& graph) {
    if (graph.input_size() == 0) return;
    auto& type = *pick(*graph.mutable_input()).mutable_type()->mutable_tensor_type();
    auto& dims = *type.mutable_shape()->mutable_dim();
    const int choice = below(10);
    if (choice == 0) return erase_one(dims);
    if (choice == 1 || dims.empty()) return dims.Add()->set_dim_value(below(4));
    if (choice <= 3) return retype(graph, type.elem_type(), pick(kElementTypes));
    // Operands usually have to agree, so the same size changes everywhere half of the time.
    auto& dim = pick(dims);
    const int64_t from = dim.dim_value();
    dim.set_dim_value(near(from));
    if (choice % 2 == 0) resize_all(graph, from, dim.dim_value());
  }

  /// Lets a size change from run to run, alone or in every input that has it.
  void loosen_input(proto::GraphProto& graph) {
    std::vector<proto::TensorShapeProto::Dimension*> fixed;
    for (auto& input : *graph.mutable_input()) {
      if (!input.type().tensor_type().has_shape()) continue;
      for (auto& dim :
           *input.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim()) {
        if (dim.has_dim_value()) fixed.push_back(&dim);
      }
    }
    if (fixed.empty()) return;
    const auto* chosen = pick(fixed);
    const int64_t size = chosen->dim_value();
    const bool everywhere = below(2) == 0;
    for (auto* dim : fixed) {
      if (dim == chosen || (everywhere && dim->dim_value() == size)) {
        dim->set_dim_param("size" + std::to_string(size));
      }
    }
    for (auto& output : *graph.mutable_output()) output.clear_type();
  }

  void resize_all(proto::GraphProto& graph, int64_t from, int64_t to) {
    // Operators on blocks repeat their sizes as attributes.
    for (proto::NodeProto& node : *graph.mutable_node()) {
      for (proto::AttributeProto& attribute : *node.mutable_attribute()) {
        if (from > 4 && attribute.i() == from) attribute.set_i(to);
      }
    }
    for (auto& input : *graph.mutable_input()) {
      for (auto& dim :
           *input.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim()) {
        if (dim.has_dim_value() && dim.dim_value() == from) dim.set_dim_value(to);
      }
    }
    for (proto::TensorProto& tensor : *graph.mutable_initializer()) {
      std::replace(tensor.mutable_dims()->begin(), tensor.mutable_dims()->end(), from, to);
      refill(tensor);
    }
  }

  void resize_weights(proto::GraphProto& graph) {
    if (graph.initializer_size() == 0) return;
    const auto& dims = pick(graph.initializer()).dims();
    if (dims.empty()) return;
    const int64_t from = pick(dims);
    resize_all(graph, from, near(from));
  }

  void retype(proto::GraphProto& graph, int from, int to) {
    for (auto& input : *graph.mutable_input()) {
      auto& type = *input.mutable_type()->mutable_tensor_type();
      if (type.elem_type() == from && below(8) != 0) type.set_elem_type(to);
    }
    for (auto& output : *graph.mutable_output()) output.clear_type();
  }

  void change_outputs(proto::GraphProto& graph) {
    if (below(2) == 0) erase_one(*graph.mutable_output());
    graph.add_output()->set_name(any_name(graph));
  }

  /// What is constant is checked at load, and the rest during the run.
  void swap_input_and_constant(proto::GraphProto& graph) {
    if (graph.initializer_size() > 0 && below(2) == 0) {
      const int index = below(graph.initializer_size());
      const proto::TensorProto& tensor = graph.initializer(index);
      proto::ValueInfoProto& input = *graph.add_input();
      input.set_name(tensor.name());
      auto& type = *input.mutable_type()->mutable_tensor_type();
      type.set_elem_type(tensor.data_type());
      type.mutable_shape();
      for (const int64_t dim : tensor.dims()) type.mutable_shape()->add_dim()->set_dim_value(dim);
      graph.mutable_initializer()->DeleteSubrange(index, 1);
    } else if (graph.input_size() > 0) {
      const proto::ValueInfoProto& input = pick(graph.input());
      proto::TensorProto& tensor = *graph.add_initializer();
      tensor.set_name(input.name());
      tensor.set_data_type(input.type().tensor_type().elem_type());
      for (const auto& dim : input.type().tensor_type().shape().dim())
        tensor.add_dims(dim.dim_value());
      refill(tensor);
    }
  }

  /// Gives the tensor as many raw bytes as its shape needs, repeating those that it has.
  static void refill(proto::TensorProto& tensor) {
    double elements = 1;
    for (const int64_t dim : tensor.dims()) elements *= static_cast<double>(dim);
    if (!(elements >= 0 && elements <= kMaxRefilledElements)) return;
    const auto type = static_cast<DataType>(tensor.data_type());
    auto bytes = static_cast<size_t>(elements) * element_size(type);
    if (type == DataType::Int4 || type == DataType::UInt4) bytes = (bytes + 1) / 2;
    std::string& raw = *tensor.mutable_raw_data();
    if (raw.empty())
      raw = type == DataType::Float32 ? std::string("\0\0\x80\x3f", 4)
                                      : std::string("\1\0\0\0\0\0\0\0", 8);
    while (raw.size() < bytes) raw += raw;
    raw.resize(bytes);
    tensor.clear_float_data();
    tensor.clear_int32_data();
    tensor.clear_int64_data();
  }

  void change_tensor(proto::TensorProto& tensor) {
    const int choice = below(8);
    if (choice == 0) tensor.set_data_type(pick(kElementTypes));
    if (choice == 1 || choice == 2) change_integers(*tensor.mutable_dims());
    if (choice <= 2) return refill(tensor);
    if (tensor.int64_data_size() > 0) pick(*tensor.mutable_int64_data()) = near(1);
    if (tensor.float_data_size() > 0) pick(*tensor.mutable_float_data()) = pick(kEdgeFloats);

    const auto type = static_cast<DataType>(tensor.data_type());
    const size_t width = element_size(type);
    if (width == 0 || tensor.raw_data().size() < width) return;
    char* element =
        tensor.mutable_raw_data()->data() + below(tensor.raw_data().size() / width) * width;
    int64_t bits = 0;
    std::memcpy(&bits, element, width);
    bits = near(bits);
    const float real = pick(kEdgeFloats);
    const double wide = real;
    if (type == DataType::Float32) std::memcpy(&bits, &real, sizeof real);
    if (type == DataType::Float64) std::memcpy(&bits, &wide, sizeof wide);
    std::memcpy(element, &bits, width);
  }

  proto::ModelProto& model_;
  std::mt19937 random_;
};

/// 0 if the model does not fit.
size_t serialize(const proto::ModelProto& model, uint8_t* data, size_t max_size) {
  const size_t size = model.ByteSizeLong();
  return size <= max_size && model.SerializeToArray(data, static_cast<int>(size)) ? size : 0;
}

}  // namespace
}  // namespace octet

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  octet::proto::ModelProto model;
  if (seed % 16 == 0 || !model.ParseFromArray(data, static_cast<int>(size))) {
    return LLVMFuzzerMutate(data, size, max_size);
  }
  octet::Mutator(model, seed).mutate();
  const size_t written = octet::serialize(model, data, max_size);
  return written > 0 ? written : size;
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* first, size_t first_size,
                                            const uint8_t* second, size_t second_size, uint8_t* out,
                                            size_t max_size, unsigned seed) {
  octet::proto::ModelProto head;
  octet::proto::ModelProto tail;
  if (!head.ParseFromArray(first, static_cast<int>(first_size)) ||
      !tail.ParseFromArray(second, static_cast<int>(second_size))) {
    return 0;
  }
  octet::Mutator(head, seed).append(std::move(tail));
  return octet::serialize(head, out, max_size);
}
