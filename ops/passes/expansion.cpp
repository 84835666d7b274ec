#include "ops/passes/expansion.h"

#include <algorithm>

#include "ops/op.h"
#include "runtime/fail.h"
#include "runtime/tensor_values.h"

namespace octet {

Expansion::Expansion(Editor& editor, Node& node)
    : editor_(editor), node_(node), label_(label(editor.graph(), node)) {
  for (const ValueId output : node.outputs) {
    if (stem_.empty() && output != ValueId::None) stem_ = editor.graph()[output].name;
  }
}

ValueId Expansion::required(size_t i) const {
  if (!has(i)) fail(ErrorCode::InvalidModel, "input {} is missing", i);
  return optional(i);
}

std::optional<size_t> Expansion::known_rank(ValueId value) const {
  constexpr int kDeepest = 8;
  for (int depth = 0; depth < kDeepest && value != ValueId::None; ++depth) {
    const Node* node = editor_.producer(value);
    if (!node) {
      const std::optional<Shape>& shape = editor_.graph()[value].shape;
      return shape ? std::optional(shape->size()) : std::nullopt;
    }
    if (node->is("Transpose") && node->attributes.has("perm"))
      return node->attributes.integers("perm").size();
    if (const Tensor shape = editor_.constant(node->input(1));
        node->is("Reshape") && shape.defined())
      return shape.size();
    if (is_any(*node, {"Flatten", "Gemm"})) return 2;
    const bool unary = node->inputs.size() == 1 && has_trait(*node, Trait::Elementwise);
    if (!unary && !is_any(*node, {"Cast", "Clip", "DequantizeLinear", "Dropout", "QuantizeLinear",
                                  "Slice", "Softmax"}))
      break;
    value = node->input(0);
  }
  return std::nullopt;
}

Attributes Expansion::attributes_without(std::string_view name) const {
  Attributes attributes = node_.attributes;
  attributes.erase(name);
  return attributes;
}

void Expansion::accept(size_t inputs, size_t outputs, Names attributes) {
  for (size_t i = inputs; i < node_.inputs.size(); ++i) {
    if (!has(i)) continue;
    fail(ErrorCode::Unsupported, "input {} ('{}') is not supported", i,
         editor_.graph()[optional(i)].name);
  }
  for (size_t i = outputs; i < node_.outputs.size(); ++i) {
    if (wants(i)) refuse_output(i, editor_.graph()[node_.output(i)].name);
  }
  for (const auto& [name, value] : node_.attributes.entries()) {
    if (std::ranges::find(attributes, name) == attributes.end())
      fail(ErrorCode::Unsupported, "attribute '{}' is not supported", name);
  }
  numbers_nodes_ = true;
}

void Expansion::refuse_input(size_t i, std::string_view name) const {
  if (has(i)) fail(ErrorCode::Unsupported, "input {} ('{}') is not supported", i, name);
}

void Expansion::refuse_output(size_t i, std::string_view name) const {
  if (wants(i)) fail(ErrorCode::Unsupported, "output {} ('{}') is not supported", i, name);
}

void Expansion::require(std::string_view name, int64_t value) const {
  if (const int64_t given = integer(name, value); given != value)
    fail(ErrorCode::Unsupported, "attribute '{}' is not supported with the value {}", name, given);
}

// Calibration tells values apart by name.
std::string Expansion::new_name(std::string_view what) {
  return fmt::format("{}#{}{}", stem_, what, names_++);
}

ValueId Expansion::constant(Tensor tensor) {
  const ValueId value = editor_.add_value(new_name("constant"));
  editor_.set_constant(value, std::move(tensor));
  return value;
}

ValueId Expansion::number(float value) {
  // Float16 is about to become float32.
  const ValueId single = constant(make_scalar(value));
  const DataType type = editor_.type(optional(0));
  return type == DataType::Float64 || type == DataType::BFloat16 ? cast(single, type) : single;
}

ValueId Expansion::index(int64_t value) { return constant(make_scalar(value)); }

ValueId Expansion::list(const std::vector<int64_t>& values) {
  return constant(make_tensor({std::ssize(values)}, values));
}

Expansion::Values Expansion::add_with_outputs(size_t count, const std::string& op_type,
                                              Values inputs, Attributes attributes, int opset) {
  while (inputs.back() == ValueId::None) inputs.pop_back();
  Node node{op_type, std::move(inputs), {}, std::move(attributes), opset, "",
            label_,  node_.op_type};
  // The first layer keeps the name by which users select it.
  if (numbers_nodes_ && (!has_trait(node, Trait::Layer) || std::exchange(label_is_taken_, true)))
    node.name += fmt::format("#{}{}", op_type, names_);
  for (size_t i = 0; i < count; ++i) node.outputs.push_back(editor_.add_value(new_name(op_type)));
  return editor_.add(std::move(node)).outputs;
}

ValueId Expansion::add(const std::string& op_type, Values inputs, Attributes attributes,
                       int opset) {
  return add_with_outputs(1, op_type, std::move(inputs), std::move(attributes), opset)[0];
}

ValueId Expansion::plus(ValueId value, ValueId term) {
  return term == ValueId::None ? value : add("Add", {value, term});
}

ValueId Expansion::cast(ValueId value, DataType type) {
  return add("Cast", {value}, {{"to", static_cast<int64_t>(type)}});
}

ValueId Expansion::concat(Values parts, int64_t axis) {
  return add("Concat", std::move(parts), {{"axis", axis}});
}

ValueId Expansion::slice(ValueId value, int64_t begin, int64_t end) {
  return add("Slice", {value, list({begin}), list({end})});
}

ValueId Expansion::transpose(ValueId value, std::vector<int64_t> permutation) {
  return add("Transpose", {value}, {{"perm", std::move(permutation)}});
}

ValueId Expansion::size(ValueId value, int64_t axis) {
  return add("Gather", {add("Shape", {value}), index(axis)});
}

ValueId Expansion::size_list(ValueId value, int64_t axis) {
  return add("Gather", {add("Shape", {value}), list({axis})});
}

ValueId Expansion::count_to(ValueId end) { return add("Range", {index(0), end, index(1)}); }

ValueId Expansion::dequantize(size_t first, int64_t axis) {
  return add("DequantizeLinear", {required(first), required(first + 1), optional(first + 2)},
             {{"axis", axis}});
}

ValueId Expansion::dequantize_broadcasting(ValueId data, ValueId scale, ValueId zero_point) {
  data = to_float(data);
  if (zero_point != ValueId::None) data = add("Sub", {data, to_float(zero_point)});
  return add("Mul", {data, to_float(scale)});
}

ValueId Expansion::integer_product(Values operands, ValueId a_scale, ValueId b_scale,
                                   ValueId bias) {
  const ValueId sums = to_float(add("MatMulInteger", std::move(operands)));
  return plus(add("Mul", {sums, add("Mul", {a_scale, b_scale})}), bias);
}

void Expansion::quantize(ValueId value, size_t scale, size_t like) {
  ValueId zero_point = optional(scale + 1);
  if (zero_point == ValueId::None) {
    zero_point = add("CastLike", {constant(make_scalar<uint8_t>(0)), required(like)});
  }
  finish(add("QuantizeLinear", {value, required(scale), zero_point}));
}

void Expansion::give(size_t i, ValueId value) {
  const ValueId output = node_.output(i);
  if (output == ValueId::None) return;
  Node& producer = *editor_.producer(value);
  const auto place = std::ranges::find(producer.outputs, value) - producer.outputs.begin();
  editor_.set_output(producer, place, output);
  editor_.redirect(value, output);
}

void Expansion::finish(ValueId value) {
  if (node_.outputs.size() != 1) fail(ErrorCode::InvalidModel, "it must have one output");
  give(0, value);
}

Node& Expansion::finish_with(const std::string& op_type, Values inputs) {
  return editor_.add({op_type, std::move(inputs), node_.outputs, node_.attributes, kRewriteOpset,
                      "", label_, node_.op_type});
}

}  // namespace octet
